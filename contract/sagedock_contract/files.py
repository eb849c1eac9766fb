"""Writes files atomically: a reader finds the old file, the new one or none."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def draft_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.partial"


def remove_drafts(folder: Path) -> None:
    """Remove the drafts that killed processes left. No writer may be active in the folder."""
    for draft in folder.glob(".*.partial"):
        draft.unlink()


def publish(draft: Path, path: Path) -> None:
    """Flush a draft and rename it to the path, which must be on the same disk."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def published(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which appears at the path unless the block fails."""
    draft = draft_in(path.parent)
    try:
        with draft.open("xb") as file:
            yield file
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)
