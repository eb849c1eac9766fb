"""Turns the job's channels into each host's mounts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from sagedock.containers import Mount
from sagedock.events import progress, say
from sagedock.platform.jobs.request import TrainingJob
from sagedock.spelling import command, some_of
from sagedock.storage import s3
from sagedock.storage.job_folder import JobResult, find_job, is_job_folder
from sagedock.storage.links import Entry, Walk, holds_links, is_plain_folder, link_or_copy
from sagedock_contract import archives
from sagedock_contract.config import validate_channel_name
from sagedock_contract.errors import UserError

File = TypeVar("File")

_PART_OF_A_JOB = re.compile(r"(.+):(model|output)")


def check_channels(job: TrainingJob) -> None:
    for name, location in job.channels.items():
        validate_channel_name(name)
        if not (
            s3.is_address(location)
            or Path(location).expanduser().exists()
            or archive_of_a_job(job, location)
        ):
            raise UserError(
                f"There is no folder {location} for the channel {name}. Check the path."
            )


def channel_mounts(job: TrainingJob, scratch: Path) -> dict[str, list[Mount]]:
    mounts: dict[str, list[Mount]] = {host: [] for host in job.host_names}
    for name, location in job.channels.items():
        source = _fetch(job, location, scratch / "downloads" / name)
        sources = [source] * job.hosts
        if name in job.shard and job.hosts > 1:
            sources = [scratch / "shards" / name / host for host in job.host_names]
            _shard(name, source, sources)
        elif job.runner == "docker" and source.is_dir() and holds_links(source):
            sources = [_with_links_followed(name, source, scratch / "linked" / name)] * job.hosts
        for host, path in zip(job.host_names, sources, strict=True):
            file_name = f"/{path.name}" if path.is_file() else ""
            mounts[host].append(Mount(path, f"input/data/{name}{file_name}"))
    return mounts


def _fetch(job: TrainingJob, location: str | Path, folder: Path) -> Path:
    if s3.is_address(location):
        s3.download(str(location), folder, as_prefix=True)
        return folder
    if archive := archive_of_a_job(job, location):
        if (status := JobResult.load(archive.parent).status) != "Completed":
            say(f"{location} comes from a job whose status is {status}.")
        with progress(f"Unpacking {archive}"):
            archives.unpack(archive, folder)
        return folder
    path = Path(location).expanduser()
    if is_job_folder(path):
        say(f"{location} is a whole job folder. For its model unpacked, give {location}:model")
    return path


def archive_of_a_job(job: TrainingJob, location: str | Path) -> Path | None:
    match = _PART_OF_A_JOB.fullmatch(str(location))
    if not match or Path(location).expanduser().exists():
        return None
    earlier = JobResult.load(find_job(match[1], job.jobs_folder))
    archive = earlier.folder.model if match[2] == "model" else earlier.folder.output
    if not archive.is_file():
        raise UserError(
            f"The job {match[1]} has no {archive.name}. Wait for it, or run: {command('clean')}"
        )
    return archive


def _with_links_followed(name: str, source: Path, copy: Path) -> Path:
    """A link that leads out of a mount is broken in the container."""
    walk = Walk(os.path.realpath(source), keeps_inner_links=True)
    entries = _entries(name, walk)
    if not walk.followed:
        return source
    with progress(f"Gathering what the channel {name} links to"):
        for relative, path in entries:
            if is_plain_folder(path):
                (copy / relative).mkdir(parents=True)
            else:
                link_or_copy(path, copy / relative)
    return copy


def deal(files: Sequence[File], hosts: int, sharded: bool = True) -> list[Sequence[File]]:
    """Each host's files: all of them or, if they are sharded, a round-robin share."""
    return [files[host::hosts] if sharded else files for host in range(hosts)]


def _shard(name: str, source: Path, shards: list[Path]) -> None:
    entries = _entries(name, Walk(os.path.realpath(source)))
    files = [(relative, path) for relative, path in entries if path.is_file()]
    if len(files) < len(shards):
        raise UserError(
            f"The channel {name} has too few files to shard over {len(shards)} hosts. "
            "Split its data into more files, or use fewer hosts."
        )
    for shard, share in zip(shards, deal(files, len(shards)), strict=True):
        for relative, path in share:
            link_or_copy(path, shard / relative)


def _entries(name: str, walk: Walk) -> list[Entry]:
    entries = list(walk)
    if walk.skipped:
        say(f"In the channel {name}, these lead to no file or folder: {some_of(walk.skipped)}")
    return entries
