"""Which of a folder's files belong in an artifact."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.platform.artifacts import BYTECODE, HIDDEN, JOBS, ignored_kind_at
from sagedock.storage.links import Walk
from sagedock.storage.packing import is_reproducible
from sagedock_contract.errors import UserError
from sagedock_contract.text import some_of

Files = dict[str, Path]
"""For each name in the archive, the file or folder to put there."""

# Hidden, yet part of the weights: torch.distributed.checkpoint's index, and Zarr's.
_CHECKPOINT_FILES = (".metadata", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
_MACOS_FILES = ("._", ".DS_Store", "__MACOSX")


@dataclass
class Selection:
    """Chooses the files to pack, and remembers those that it left out."""

    output: Path | None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the names that `take` has passed over."""

    def take(
        self, folder: Path, prefix: str = "", apart: Collection[Path] = (), *, saved: bool = False
    ) -> Files:
        """The folder's files, with links followed. What is `apart` is packed elsewhere.

        A `saved` model came from an archive, so someone has already chosen its files.
        """
        root = os.path.realpath(folder)
        elsewhere = {
            name for each in apart for name in (each.resolve(), each.parent.resolve() / each.name)
        }

        def leave_out(path: Path) -> bool:
            if path in elsewhere:
                return True
            if (reason := self._reason_against(path, saved)) and reason != BYTECODE:
                self.left_out.setdefault(reason, []).append(prefix + os.path.relpath(path, root))
            return bool(reason)

        walk = Walk(root, leave_out=leave_out)
        files = {prefix + name: path for name, path in walk}
        if walk.skipped:
            raise UserError(
                f"In {folder}, these lead to no file that can be packed: {some_of(walk.skipped)}. "
                "Restore what they lead to, or remove them."
            )
        return files

    def _reason_against(self, path: Path, saved: bool) -> str | None:
        if path.name.startswith(_MACOS_FILES):
            return HIDDEN
        kind = None if path.name in _CHECKPOINT_FILES else ignored_kind_at(path)
        if saved:
            return kind if kind == BYTECODE else None
        if kind:
            return kind
        if path.is_dir():
            return JOBS if _holds_only_jobs(path) else None
        is_output = self.output and os.path.realpath(path) == os.path.realpath(self.output)
        return "packed artifacts" if is_output or is_reproducible(path) else None


def _holds_only_jobs(folder: Path) -> bool:
    entries = list(folder.glob("[!.]*"))
    return bool(entries) and all(ignored_kind_at(entry) == JOBS for entry in entries)
