"""An image's Python environment, made on the host for the process runner."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from sagedock.events import progress
from sagedock.images.building.log import BuildLog
from sagedock.images.catalogue import Image
from sagedock.images.context import context_root, recipe_files
from sagedock.storage.cache import cached
from sagedock_contract.errors import UserError
from sagedock_contract.rows import Row


@dataclass(frozen=True)
class Prefix:
    image: Image
    bin: Path

    @property
    def environment(self) -> dict[str, str]:
        """The caller's environment, with what the image's ENV would set."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")
        }
        return inherited | {
            "PATH": f"{self.bin}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "PYTHONNOUSERSITE": "1",
            "SAGEDOCK_HOME": str(context_root()),
            **self._cuda_libraries,
            **self.image.environment,
        }

    @property
    def _cuda_libraries(self) -> dict[str, str]:
        """The search path for CUDA's libraries, which a GPU image has in the loader's cache."""
        folders = sorted(self.bin.parent.glob("lib/python3.??/site-packages/nvidia/*/lib"))
        if not folders:
            return {}
        path = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        return {"LD_LIBRARY_PATH": os.pathsep.join(path)}


def ensure_prefix(framework: str, device: str = "cpu", version: str | None = None) -> Prefix:
    """The prefix for a row's present locks, made on first use."""
    image = Image(framework, "inference", device, version)
    return Prefix(image, _folder(image.row) / "bin")


def _folder(row: Row) -> Path:
    name = f"{row.framework}-{row.tag}"
    # Even when this prefix exists: its libraries know the base's path, for certificates and such.
    base = _folder(row.base) if row.base else None

    def fill(folder: Path) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise UserError("The process runner needs Linux on x86-64. Use Docker instead.")
        with progress(f"Installing {name} into {folder}, once"):
            log = BuildLog(name)
            recipe = ["recipe.extend", f"--base={base}"] if base else ["recipe.install"]
            python = _tools(log) / "bin/python"
            command = [str(python), "-m", *recipe, row.framework, row.tag, str(folder)]
            log.run(command, folder=context_root() / "docker")

    return cached(name, recipe_files(row), fill)


def _tools(log: BuildLog) -> Path:
    lock = context_root() / "docker/recipe/tools.txt"

    def fill(folder: Path) -> None:
        log.run([sys.executable, "-m", "venv", folder])
        log.run([folder / "bin/python", "-m", "pip", "install", "--require-hashes", "-r", lock])

    return cached(f"tools-py{platform.python_version()}", [lock], fill)
