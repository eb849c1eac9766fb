"""Turns the job's channels into each host's mounts."""

import os
import shutil
from pathlib import Path

from sagedock.containers import Mount
from sagedock.platform.jobs.request import TrainingJob
from sagedock.storage import s3
from sagedock_contract.config import validate_channel_name
from sagedock_contract.errors import UserError


def check_channels(job: TrainingJob) -> None:
    for name, location in job.channels.items():
        validate_channel_name(name)
        if not s3.is_address(location) and not Path(location).expanduser().exists():
            raise UserError(
                f"There is no folder {location} for the channel {name}. Check the path."
            )


def channel_mounts(job: TrainingJob, scratch: Path) -> dict[str, list[Mount]]:
    mounts: dict[str, list[Mount]] = {host: [] for host in job.host_names}
    for name, location in job.channels.items():
        source = Path(location).expanduser()
        if s3.is_address(location):
            source = scratch / "downloads" / name
            s3.download(str(location), source)
        sources = [source] * job.hosts
        if name in job.shard and job.hosts > 1:
            sources = [scratch / "shards" / name / host for host in job.host_names]
            _shard(name, source, sources)
        for host, path in zip(job.host_names, sources, strict=True):
            file_name = f"/{path.name}" if path.is_file() else ""
            mounts[host].append(Mount(path, f"input/data/{name}{file_name}"))
    return mounts


def _shard(name: str, source: Path, shards: list[Path]) -> None:
    """Deal the files out in turn, in order of name."""
    files = sorted(path for path in source.rglob("*") if path.is_file())
    if len(files) < len(shards):
        raise UserError(
            f"The channel {name} has too few files to shard over {len(shards)} hosts. "
            "Split its data into more files, or use fewer hosts."
        )
    for index, path in enumerate(files):
        copy = shards[index % len(shards)] / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path.resolve(), copy)
        except OSError:  # another file system, or another user's file
            shutil.copyfile(path, copy)
