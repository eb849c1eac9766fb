"""The cache of requirement environments under /tmp, which any number of processes may share.

A process holds a shared lock on each environment that it uses until it ends, so whatever can be
locked exclusively is idle.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.folders import fill_once

_FORMAT = 2
# A model that is evicted often comes back, so a few idle environments stay while there is room.
_MAX_IDLE = 4
_IDLE_SHARE_OF_FREE_SPACE = 0.1
_SIZE_FILE = "complete"


def provide(key: str, build: Callable[[Path], None]) -> Path:
    """The environment that `build` has made once for this key. It stays until we end."""
    entry = _cache_folder() / f"{_FORMAT}-{key}"
    descriptor = _claim(entry)
    try:
        fill_once(entry / "env", lambda root: _build(root, build), marker=entry / _SIZE_FILE)
    except BaseException:
        os.close(descriptor)
        prune()
        raise
    os.utime(entry)
    return entry / "env"


def prune(most_idle: int = _MAX_IDLE) -> bool:
    """Remove unfinished builds, and the idle environments that were used longest ago.

    Returns whether a whole one went.
    """
    removed = False
    with contextlib.suppress(OSError, UserError):
        entries = sorted(_cache_folder(create=False).glob(f"{_FORMAT}-*"), key=_last_use)
        room = shutil.disk_usage(tempfile.gettempdir()).free * _IDLE_SHARE_OF_FREE_SPACE
        for entry in reversed(entries):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                descriptor = os.open(entry, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not _is_at(descriptor, entry):
                    continue
                size = _size(entry)
                if size and size <= room and most_idle:
                    room, most_idle = room - size, most_idle - 1
                    continue
                (entry / _SIZE_FILE).unlink(missing_ok=True)
                shutil.rmtree(entry)
                removed = removed or bool(size)
    return removed


def _build(root: Path, build: Callable[[Path], None]) -> None:
    prune()
    while True:
        shutil.rmtree(root, ignore_errors=True)
        try:
            build(root)
            break
        except (OSError, UserError) as error:
            if os.strerror(errno.ENOSPC) not in str(error) or not prune(most_idle=0):
                raise
    files = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    size = sum(os.lstat(file).st_blocks * 512 for file in files)
    root.with_name(_SIZE_FILE).write_text(str(size))


def _claim(entry: Path) -> int:
    while True:
        entry.mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(entry, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if _is_at(descriptor, entry):
                # A worker may start over in the environment's own interpreter.
                os.set_inheritable(descriptor, True)
                return descriptor
            os.close(descriptor)


def _is_at(descriptor: int, entry: Path) -> bool:
    """False if the folder was pruned between our opening it and our locking it."""
    try:
        return os.path.samestat(os.fstat(descriptor), entry.stat())
    except FileNotFoundError:
        return False


def _size(entry: Path) -> int:
    try:
        return int((entry / _SIZE_FILE).read_text())
    except (OSError, ValueError):
        return 0


def _last_use(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:
        return 0


def _cache_folder(create: bool = True) -> Path:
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
