"""The build context: the checkout, or the copy of it that was installed with the command."""

import functools
import re
from pathlib import Path

from sagedock_contract.errors import UserError

_PACKAGE_FOLDERS = ("compat", "contract", "debugger", "serving", "training")


@functools.cache
def context_root() -> Path:
    here = Path(__file__).resolve()
    for folder in (here.parents[3], *(parent / "share/sagedock" for parent in here.parents)):
        if (folder / "docker/matrix.toml").is_file():
            return folder
    raise UserError("This installation has no build context. Install sagedock again.")


def source_folders(framework: str) -> list[Path]:
    """Our own code that goes into this framework's images."""
    return [context_root() / name for name in (*_PACKAGE_FOLDERS, f"entrypoints/{framework}")]


def recipe_files(framework: str, device: str) -> list[Path]:
    """Every file that decides what goes into this Python prefix, and no other."""
    docker = context_root() / "docker"
    locks = [docker / framework / f"{device}.{source}.txt" for source in ("conda", "pypi")]
    packages = re.findall(r"^([\w-]+)==", locks[1].read_text(), re.MULTILINE)
    patches = [path for name in packages for path in sorted(docker.glob(f"patches/{name}/*.*"))]
    recipe = ("__init__.py", "conda.py", "install.py", "pypi.py", "tools.txt")
    return [*(docker / "recipe" / name for name in recipe), *locks, *patches]
