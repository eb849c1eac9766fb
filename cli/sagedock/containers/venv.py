"""A virtual environment for one local process, so that its `pip install` spares the prefix."""

import shlex
import shutil
from pathlib import Path

from sagedock.images.prefix import Prefix

# They run the `python` that is beside them.
_ENTRY_POINTS = ("train", "serve")


def create_venv(root: Path, prefix: Prefix) -> Path:
    """Make one without starting an interpreter, and return its folder of programs."""
    programs = root / "bin"
    programs.mkdir()
    base = prefix.bin.parent
    if (base / "pyvenv.cfg").exists():
        # One environment cannot be based on another, but this one holds only paths.
        shutil.copy(base / "pyvenv.cfg", root)
        shutil.copytree(base / "lib", root / "lib")
    else:
        settings = f"home = {prefix.bin}\ninclude-system-site-packages = true\n"
        (root / "pyvenv.cfg").write_text(settings)
        for packages in base.glob("lib/python3.??/site-packages"):
            (root / packages.relative_to(base)).mkdir(parents=True)
    for program in prefix.bin.iterdir():
        own = programs / program.name
        if program.name in _ENTRY_POINTS or program.name.rstrip("0123456789.") == "python":
            own.symlink_to(program)
        elif _is_python_script(program):
            own.write_text(
                f'#!/bin/sh\nexec {shlex.join([str(programs / "python"), str(program)])} "$@"\n'
            )
            own.chmod(0o755)
    return programs


def _is_python_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # pip writes this for an interpreter whose path is too long for a `#!` line.
        first = file.read(512).replace(b"/bin/sh\n'''exec'", b"").partition(b"\n")[0]
    return first.startswith(b"#!") and b"python" in first
