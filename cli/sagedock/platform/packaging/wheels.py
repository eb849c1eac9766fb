"""Gathers the wheels that a handler's requirements need, in the inference image."""

import shutil
from pathlib import Path

from sagedock.containers import ContainerOptions
from sagedock.events import progress
from sagedock.platform.packaging.programs import run_program
from sagedock.platform.packaging.selection import Files

FOLDER = "wheels"


def gather_wheels(code: Files, options: ContainerOptions, base: Path) -> list[Path]:
    """The wheels that the image lacks. `code` is named from the folder of requirements.txt."""
    runner = options.make_runner("inference")
    for name, path in code.items():
        if path.is_file():
            (base / "code" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, base / "code" / name)
    with progress(f"Gathering the wheels that {runner.image} lacks"):
        module = "sagedock_contract.runtime.wheels"
        run_program(runner, module, base, ["code", FOLDER], "gather wheels")
    return sorted((base / FOLDER).glob("*.whl"))
