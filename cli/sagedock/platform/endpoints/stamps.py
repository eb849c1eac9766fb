"""Tells whether files have changed, without reading them."""

import os
from contextlib import suppress
from pathlib import Path

from sagedock.platform.artifacts import visible_files

Stamp = dict[Path, tuple[int, int, int]]


def stamp(path: Path) -> Stamp:
    """Of a file, or of all the files in a folder."""
    files = [path / name for name in visible_files(path)] if os.path.isdir(path) else [path]
    stamps = {}
    for file in files:
        with suppress(OSError):  # editors save by removing and renaming
            status = file.stat()
            stamps[file] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps
