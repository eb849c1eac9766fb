"""Brings a job's inputs to its hosts."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from sagedock.cancellation import check_cancelled
from sagedock.containers import Runner
from sagedock.events import progress, say
from sagedock.platform.jobs.description import JobInput
from sagedock.platform.jobs.pipes import Pipes, shuffled
from sagedock.storage import s3
from sagedock.storage.job_folder import JobResult, is_job_folder
from sagedock.storage.links import Entry, Walk, holds_links, is_plain_folder, link_or_copy
from sagedock_contract import archives
from sagedock_contract.errors import UserError
from sagedock_contract.text import some_of

File = TypeVar("File")


def copy_input(data: JobInput, folders: list[Path], storage: s3.Storage, jobs: Path) -> None:
    """Fill each host's folder. The folder `jobs` is left out, should the input hold it."""
    with progress(f"Copying {data.location} to /opt/ml/{data.path}"):
        if s3.is_address(data.location):
            for folder, objects in zip(folders, _find(data, len(folders), storage), strict=True):
                storage.download_objects(objects, folder)
            return
        files = _files(data, Path(data.location).expanduser(), jobs.resolve())
        for folder, share in zip(folders, _deal(data, files, len(folders)), strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            for name, path in share:
                check_cancelled()
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / name)


def open_pipes(data: JobInput, paths: list[Path], storage: s3.Storage) -> list[Pipes]:
    shares = zip(paths, _find(data, len(paths), storage), strict=True)
    return [Pipes(path.parent, data, objects, storage) for path, objects in shares]


def sources_to_mount(
    data: JobInput, hosts: int, scratch: Path, storage: s3.Storage, runner: Runner
) -> list[Path]:
    """Each host's file or folder. What must be fetched or rearranged goes below `scratch`."""
    shards = [scratch / str(host) for host in range(hosts if data.sharded else 1)]
    if s3.is_address(data.location):
        copy_input(data, shards, storage, scratch)
        return shards if data.sharded else shards * hosts
    source = Path(data.location).expanduser()
    if data.archive:
        if (status := JobResult.load(data.archive.parent).status) != "Completed":
            say(f"{data.location} comes from a job whose status is {status}.")
        with progress(f"Unpacking {data.archive}"):
            archives.unpack(data.archive, source := scratch / "unpacked")
    elif is_job_folder(source):
        whole = data.location
        say(f"{whole} is a whole job folder. For its model unpacked, give {whole}:model")
    if len(shards) > 1:
        for shard, share in zip(shards, _deal(data, _files(data, source), hosts), strict=True):
            for name, path in share:
                link_or_copy(path, shard / name)
        return shards
    if not runner.follows_links and source.is_dir() and holds_links(source):
        source = _with_links_followed(data, source, scratch / "linked")
    return [source] * hosts


def _find(data: JobInput, hosts: int, storage: s3.Storage) -> list[Sequence[s3.S3Object]]:
    found = storage.find_input(data.location, is_manifest=data.is_manifest)
    return _deal(data, shuffled(found, data.shuffle_seed) if data.sharded else found, hosts)


def _deal(data: JobInput, files: Sequence[File], hosts: int) -> list[Sequence[File]]:
    """Each host's files: all of them or, if they are sharded, a round-robin share."""
    if data.sharded and data.fills_every_shard and len(files) < hosts:
        raise UserError(
            f"{data.location} has too few files to shard over {hosts} hosts. "
            "Split its data into more files, or use fewer hosts."
        )
    return [files[host::hosts] if data.sharded else files for host in range(hosts)]


def _files(data: JobInput, source: Path, left_out: Path | None = None) -> list[Entry]:
    if not source.is_dir():
        return [(source.name, source)]
    walk = Walk(os.path.realpath(source), leave_out=lambda path: path == left_out)
    return [(name, path) for name, path in _entries(data, walk) if path.is_file()]


def _with_links_followed(data: JobInput, source: Path, copy: Path) -> Path:
    """A folder with the same contents, since a link that leads out of a mount is broken in it."""
    walk = Walk(os.path.realpath(source), keeps_inner_links=True)
    entries = _entries(data, walk)
    if not walk.followed:
        return source
    with progress(f"Gathering what {data.location} links to"):
        for name, path in entries:
            if is_plain_folder(path):
                (copy / name).mkdir(parents=True)
            else:
                link_or_copy(path, copy / name)
    return copy


def _entries(data: JobInput, walk: Walk) -> list[Entry]:
    entries = list(walk)
    if walk.skipped:
        say(f"In {data.location}, these lead to no file or folder: {some_of(walk.skipped)}")
    return entries
