"""Reads a trial one step at a time.

smdebug's own Trial keeps every step's index in memory, and lists all files at each refresh.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from smdebug.core.tfrecord.tensor_reader import TensorReader

from sagedock_contract.paths import END_OF_JOB_MARKER
from sagedock_contract.text import printable

Array = NDArray[Any]

POLL_SECONDS = 0.5
STEPS_PER_INDEX_FOLDER = 1000
_INDEX_FILE = re.compile(r"(\d+)_(.+)\.json")
_REDUCTION = re.compile(r"smdebug/reductions/([^/]+)/(.+)", re.DOTALL)
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class DamagedError(Exception):
    """A file of the trial is missing or cut short."""


@dataclass(frozen=True)
class SavedStep:
    number: int
    mode: str
    mode_step: int
    worker: str

    @property
    def trains(self) -> bool:
        """Whether it is a step of training.

        A script that never sets a mode is taken to be training.
        """
        return self.mode in ("TRAIN", "GLOBAL")


@dataclass(frozen=True)
class Tensor:
    """Where one value lies on disk."""

    name: str
    reduction: str | None
    """Such as `abs_mean`, if only that was saved."""
    collections: frozenset[str]
    step: SavedStep
    file: Path
    start: int
    length: int

    def read(self) -> Array:
        try:
            with self.file.open("rb") as file:
                file.seek(self.start)
                [(_, _, value, _, _)] = TensorReader(file.read(self.length)).read_tensors()
        except MemoryError:
            raise
        except Exception as error:  # Bad bytes make smdebug raise anything, NameError included.
            raise DamagedError(f"{self.name} in {self.file}") from error
        array: Array = value
        return array


class TrialReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last_steps: dict[str, int] = {}
        self._definitions: dict[str, tuple[set[str], list[re.Pattern[str]]]] = {}
        self._memberships: dict[str, frozenset[str]] = {}

    @property
    def collection_files(self) -> list[Path]:
        return sorted(self.folder.glob("collections/*/*_collections.json"))

    def follow(self, stopped: Callable[[], bool]) -> Iterator[tuple[SavedStep, list[Tensor]]]:
        while not stopped() and not (self.folder / END_OF_JOB_MARKER).exists():
            # The hook describes its collections just after its first step.
            if self.collection_files:
                yield from self.new_steps()
            time.sleep(POLL_SECONDS)
        yield from self.new_steps()

    def new_steps(self) -> Iterator[tuple[SavedStep, list[Tensor]]]:
        """Steps not yet given out. The hook renames an index into place when its step is whole."""
        first_folder = min(self._last_steps.values(), default=0) // STEPS_PER_INDEX_FOLDER
        for folder in sorted(self.folder.glob("index/[0-9]*")):
            if not folder.name.isdecimal() or int(folder.name) < first_folder:
                continue
            matches = filter(None, (_INDEX_FILE.fullmatch(path.name) for path in folder.iterdir()))
            new = [m for m in matches if int(m[1]) > self._last_steps.get(m[2], -1)]
            if new:
                self._load_collections()
            for match in sorted(new, key=lambda match: match[0]):
                self._last_steps[match[2]] = int(match[1])
                try:
                    step = self._read_index(folder / match[0], int(match[1]), match[2])
                except _MALFORMED:
                    warn_of_damage(str(folder / match[0]))
                else:
                    yield step

    def _read_index(self, path: Path, number: int, worker: str) -> tuple[SavedStep, list[Tensor]]:
        index = json.loads(path.read_bytes())
        meta = index["meta"]
        step = SavedStep(number, str(meta["mode"]), int(meta["mode_step"]), worker)
        file = self.folder / meta.get("event_file_name", "")
        tensors = {}
        for entry in index["tensor_payload"]:
            name, reduction = entry["tensorname"], None
            if reduced := _REDUCTION.fullmatch(name):
                reduction, name = reduced.groups()
            place = file, int(entry["start_idx"]), int(entry["length"])
            tensors[name, reduction] = Tensor(name, reduction, self._membership(name), step, *place)
        return step, list(tensors.values())

    def _load_collections(self) -> None:
        for path in self.collection_files[:1]:
            try:
                definitions = {
                    name: (set(entry["tensor_names"]), [*map(re.compile, entry["include_regex"])])
                    for name, entry in json.loads(path.read_bytes())["collections"].items()
                }
            except (*_MALFORMED, re.error):
                warn_of_damage(str(path))
                return
            if definitions != self._definitions:
                self._definitions, self._memberships = definitions, {}

    def _membership(self, name: str) -> frozenset[str]:
        if name.startswith("scalar/"):  # or `scalar/weight_decay` would be one of the weights
            return frozenset()
        if name not in self._memberships:
            self._memberships[name] = frozenset(
                collection
                for collection, (names, patterns) in self._definitions.items()
                if name in names or any(pattern.search(name) for pattern in patterns)
            )
        return self._memberships[name]


def warn_of_damage(what: str) -> None:
    print(printable(f"sagedock: warning: cannot read {what}, so it is left out."), file=sys.stderr)
