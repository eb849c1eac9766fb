"""Puts the build context in the wheel as data, so nothing meant for an image imports on a host."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ContextHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        names = ["docker", *(root / "docker/sources.txt").read_text().split()]
        # One entry for each program: within an entry hatch packs a linked folder only once.
        programs = [path.parent for path in root.glob("entrypoints/*/*/train.py")]
        for folder in (*(root / name for name in names), *programs):
            build_data["shared_data"][str(folder)] = f"share/sagedock/{folder.relative_to(root)}"
