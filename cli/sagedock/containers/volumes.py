"""Folders of the host's that a container sees outside /opt/ml."""

import posixpath
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE


@dataclass(frozen=True)
class Volume:
    source: Path
    target: PurePosixPath
    writable: bool = True

    @classmethod
    def parse(cls, text: str) -> "Volume":
        """Read FOLDER[:TARGET][:ro]. With no target, it keeps its path."""
        paths = text[:-3] if text.endswith((":ro", ":rw")) else text
        source, separator, target = paths.rpartition(":/")
        folder = Path(source if separator else paths).expanduser().absolute()
        if not (source if separator else paths) or not folder.exists():
            raise UserError(
                f"The volume {text!r} names nothing on this machine. "
                "Write FOLDER:/TARGET, or FOLDER:/TARGET:ro."
            )
        seen = PurePosixPath(posixpath.normpath(f"/{target.lstrip('/')}" if separator else folder))
        if seen.is_relative_to(DEFAULT_BASE) or DEFAULT_BASE.is_relative_to(seen):
            raise UserError(
                f"A volume at {seen} would hide what the platform puts in {DEFAULT_BASE}. "
                "Choose another target, or give a job the folder as a channel."
            )
        return cls(folder, seen, writable=not text.endswith(":ro"))
