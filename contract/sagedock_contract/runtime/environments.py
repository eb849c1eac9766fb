"""Builds each requirement environment once: under /tmp, or in a persistent folder."""

import errno
import math
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sagedock_contract.cache_entries import FOLDER_VARIABLE, CacheEntry, entries_in, statuses_below
from sagedock_contract.errors import UserError
from sagedock_contract.folders import Waiting, fill_once

# A model that is evicted often comes back, so a few idle environments stay while there is room.
_MAX_IDLE = 4
_IDLE_SHARE_OF_FREE_SPACE = 0.1


def persistent_folder() -> Path | None:
    """The cache folder that the host offers, if this user can write to it."""
    offered = os.environ.get(FOLDER_VARIABLE, "").strip()
    return Path(offered).absolute() if os.access(offered, os.W_OK) else None


def provide(
    key: str,
    build: Callable[[Path], object],
    persistent: Path | None = None,
    waiting: Waiting = nullcontext,
) -> Path:
    """The environment for this key, built if needed. It is not pruned while this process runs."""
    entry = CacheEntry.for_key(persistent or _temporary_folder(), key)
    descriptor = entry.hold()
    try:
        fill_once(
            entry.environment,
            lambda _: _build(entry, build, persistent),
            marker=entry.marker,
            waiting=waiting,
        )
    except BaseException:
        os.close(descriptor)
        prune(persistent)
        raise
    keep(entry, descriptor)
    return entry.environment


def keep(entry: CacheEntry, descriptor: int) -> None:
    """Note that a held entry is used, and hold it until this process ends."""
    # The lock must survive when a worker restarts in the environment's own interpreter.
    os.set_inheritable(descriptor, True)
    with suppress(PermissionError):
        os.utime(entry.path)


def run_id() -> str:
    """An id shared by all the processes of a job or a server, through their temporary folder."""
    link = _temporary_folder() / ".run"
    # A link is made whole or not at all.
    with suppress(FileExistsError):
        link.symlink_to(uuid.uuid4().hex)
    container = ""
    # Containers may be given one /tmp, but each has its own first process.
    with suppress(OSError):
        started = Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19]
        container = f"{os.readlink('/proc/self/ns/pid')} {started}"
    return f"{os.readlink(link)} {container}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder outside the cache. If we are killed, it is pruned as an unfinished build."""
    entry = CacheEntry.for_key(_temporary_folder(), f"scratch-{uuid.uuid4().hex[:8]}")
    descriptor = entry.hold()
    try:
        yield entry.path
    finally:
        shutil.rmtree(entry.path, ignore_errors=True)
        os.close(descriptor)


def prune(persistent: Path | None = None, *, all_idle: bool = False) -> bool:
    """Remove what is waste, and from /tmp the idle environments that were used longest ago.

    Returns whether a finished one was removed. A persistent folder's owner limits its size.
    """
    removed = False
    with suppress(OSError, UserError):
        folder = persistent or _temporary_folder(create=False)
        room = (
            math.inf if persistent else shutil.disk_usage(folder).free * _IDLE_SHARE_OF_FREE_SPACE
        )
        slots = 0 if all_idle else math.inf if persistent else _MAX_IDLE
        for entry in entries_in(folder):
            with suppress(OSError), entry.if_idle() as is_idle:
                size = entry.size
                if is_idle and not entry.is_waste and size <= room and slots:
                    room, slots = room - size, slots - 1
                elif is_idle:
                    entry.remove()
                    removed = removed or bool(size)
    return removed


def _build(entry: CacheEntry, build: Callable[[Path], object], persistent: Path | None) -> None:
    prune(persistent)
    while True:
        try:
            build(entry.environment)
            break
        except (OSError, UserError) as error:
            if os.strerror(errno.ENOSPC) not in str(error) or not prune(persistent, all_idle=True):
                raise
            shutil.rmtree(entry.environment, ignore_errors=True)
    # The folder's owner must be able to remove what root installs.
    owner, size = entry.path.parent.stat(), 0
    for path, status in statuses_below(entry.path):
        size += status.st_blocks * 512
        set_owner(path, owner)
    entry.marker.write_text(str(size))
    set_owner(entry.marker, owner)


def set_owner(path: str | Path, owner: os.stat_result) -> None:
    if owner.st_uid != os.getuid():
        with suppress(PermissionError):
            os.lchown(path, owner.st_uid, owner.st_gid)


def _temporary_folder(create: bool = True) -> Path:
    folder = Path(tempfile.gettempdir(), f"sagedock-requirements-{os.getuid()}")
    if create:
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise UserError(
            f"Cannot keep packages in {folder}, because another user can write to it. "
            "Remove it, or point TMPDIR elsewhere."
        )
    return folder
