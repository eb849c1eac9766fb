"""Which files are a training job's own. `train` starts the record, and its processes share it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.json_files import read_object
from sagedock_contract.paths import Layout

_VARIABLE = "SAGEDOCK_OWN_FILES"
_START = "start.json"


def start_record(folder: Path, layout: Layout) -> dict[str, str]:
    """Start the record, once the code is in place. Returns the variables that the script needs."""
    chosen = read_object(layout.config / "checkpointconfig.json").get("LocalPath")
    # Resolved now, so that no link that the script makes can widen them.
    folders = {"code": str(layout.code), "checkpoints": str(chosen or layout.checkpoints)}
    resolved = {name: os.path.realpath(path) for name, path in folders.items()}
    folder.mkdir()
    (folder / _START).write_text(json.dumps(resolved))
    return {_VARIABLE: str(folder)}


@dataclass(frozen=True)
class OwnFiles:
    """The record: a folder with a file for the start, and an empty one for each digest."""

    folder: Path

    @classmethod
    def from_environment(cls) -> "OwnFiles | None":
        """This job's record, or None outside a training job."""
        folder = os.environ.get(_VARIABLE)
        return cls(Path(folder)) if folder and os.path.isfile(Path(folder, _START)) else None

    def holds(self, path: Path) -> bool:
        """Whether the file lies among the checkpoints, or has been in the code from the start."""
        start, real = self.folder / _START, path.resolve()
        folders = json.loads(start.read_bytes())
        # Unlike the time of modification, this one is not kept by a copy or an archive.
        is_old = path.stat().st_ctime_ns <= start.stat().st_ctime_ns
        return real.is_relative_to(folders["checkpoints"]) or (
            is_old and real.is_relative_to(folders["code"])
        )

    def add(self, digest: str) -> None:
        (self.folder / digest).touch()

    def has(self, digest: str | None) -> bool:
        return digest is not None and (self.folder / digest).exists()
