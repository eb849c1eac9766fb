"""What makes a checkpoint safe to write and to resume from, in any framework."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .dataset import Dataset
from .errors import InputError
from .schedule import Schedule

FORMAT_VERSION = 1
START_AFRESH = "Move it out of the checkpoint folder to start afresh."


def describe_run(data: Dataset, schedule: Schedule, settings: Namespace) -> dict[str, int]:
    """List what must not change between a checkpoint and the job that resumes from it."""
    return {
        "format_version": FORMAT_VERSION,
        "training_data": data.fingerprint(),
        "class_count": len(data.classes),
        "batch_size": schedule.batch_size,
        "seed": settings.seed,
        "units": settings.units,
    }


def require_same_run(file: Path, stored: Mapping[str, Any], run: Mapping[str, int]) -> None:
    for name, value in run.items():
        if stored.get(name) != value:
            raise InputError(
                f"{file} is from another run: its {name} is {stored.get(name)}, "
                f"and this job's is {value}. {START_AFRESH}"
            )


def unreadable(file: Path) -> InputError:
    return InputError(f"{file} is damaged, or is not this program's checkpoint. {START_AFRESH}")


@contextmanager
def replacing(file: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing such that a kill at any moment leaves the old one or the new one."""
    partial = file.with_name(f".{file.name}.partial")
    with partial.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


def write_npz(stream: IO[bytes], progress: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Store a checkpoint as one file, which a framework's own format may not be."""
    np.savez(stream, progress=json.dumps(progress), **arrays)


def read_npz(stream: IO[bytes]) -> dict[str, Any]:
    """Return the items of `progress`, and the arrays under "arrays"."""
    arrays = dict(np.load(stream))
    return {**json.loads(arrays.pop("progress").item()), "arrays": arrays}
