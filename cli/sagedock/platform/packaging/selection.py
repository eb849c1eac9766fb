"""Which of a folder's files belong in an artifact."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.storage.job_folder import JOB_LOG, JOB_RECORD
from sagedock.storage.links import Walk, some_of
from sagedock.storage.packing import is_reproducible
from sagedock_contract.errors import UserError

Files = dict[str, Path]
"""For each name in the archive, the file or folder to put there."""


@dataclass
class Selection:
    output: Path | None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the names that `take` has passed over."""

    def take(self, folder: Path, prefix: str = "", apart: Collection[Path] = ()) -> Files:
        """With links replaced by what they lead to. What is `apart` is packed elsewhere."""
        root = os.path.realpath(folder)
        elsewhere = {
            name for each in apart for name in (each.resolve(), each.parent.resolve() / each.name)
        }

        def leave_out(path: Path) -> bool:
            if path.name == "__pycache__" or path in elsewhere:
                return True
            if reason := self._reason_against(path):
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

    def _reason_against(self, path: Path) -> str | None:
        if path.name.startswith(".") or path.name.endswith("~"):
            return "hidden and backup files"
        if not path.is_dir():
            is_output = self.output and os.path.realpath(path) == os.path.realpath(self.output)
            return "packed artifacts" if is_output or is_reproducible(path) else None
        if (path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir():
            return "virtual environments"
        return "jobs" if _is_job(path) or _holds_only_jobs(path) else None


def _is_job(folder: Path) -> bool:
    return (folder / JOB_RECORD).is_file() and (folder / JOB_LOG).is_file()


def _holds_only_jobs(folder: Path) -> bool:
    return any(folder.glob("[!.]*")) and all(map(_is_job, folder.glob("[!.]*")))
