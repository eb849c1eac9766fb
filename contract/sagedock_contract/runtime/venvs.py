"""Virtual environments that see the image's packages, and those of other environments below."""

import os
import re
import shlex
import sys
import sysconfig
import venv
from pathlib import Path

# Not sys.prefix, which is an environment itself once a worker has restarted in it.
# The process runner names another where it has borrowed an interpreter of the machine's.
IMAGE = Path(os.environ.get("SAGEDOCK_PREFIX") or sys.base_prefix)
_PYTHON_SCRIPT = re.compile(rb"#!(/bin/sh\n'''exec')?.*python")
_WRAPPER = b"#!/bin/sh\n# Runs a program in this environment.\n"


def site_packages(root: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(root)}))


def image_packages() -> list[Path]:
    """The folders that hold the image's packages."""
    borrowed = os.environ.get("SAGEDOCK_SITE_PACKAGES", "").split(os.pathsep)
    return [site_packages(IMAGE), *map(Path, filter(None, borrowed))]


def create(root: Path, below: list[Path]) -> None:
    """Make an environment that sees those `below`, the first on top. pip changes none of them."""
    is_system = Path(sys.base_prefix) == IMAGE
    venv.create(root, system_site_packages=is_system, symlinks=True)
    if below := below if is_system else [*below, IMAGE]:
        calls = [f"site.addsitedir({str(site_packages(each))!a})" for each in below]
        (site_packages(root) / "sagedock-layers.pth").write_text(f"import site; {'; '.join(calls)}")


def relocate(root: Path, original: Path) -> None:
    """Make a copy of an environment refer to itself: its programs, and its editable projects."""
    packages = site_packages(root)
    patterns = ("*.pth", "*.egg-link", "_*editable*.py", "*/direct_url.json")
    paths = [root / "pyvenv.cfg", *(root / "bin").iterdir()]
    paths += [path for pattern in patterns for path in packages.glob(pattern)]
    # Only the entry's name differs, which is of one length and which no format quotes.
    old, new = os.fsencode(original.parent.name), os.fsencode(root.parent.name)
    for path in paths:
        if path.is_file() and not path.is_symlink() and old in (content := path.read_bytes()):
            path.write_bytes(content.replace(old, new))
    for path in packages.glob("__pycache__/_*editable*"):
        path.unlink()


def adopt_files(root: Path, below: list[Path]) -> None:
    """Link the lower layers' programs and data. Python programs, such as torchrun, run here."""
    for source in (*below, IMAGE):
        for program in (source / "bin").iterdir():
            own = root / "bin" / program.name
            if os.path.lexists(own) or not program.is_file():
                continue
            with program.open("rb") as stream:
                start = stream.read(512)
            if _PYTHON_SCRIPT.match(start):
                command = shlex.join([str(root / "bin/python"), str(program)])
                own.write_bytes(_WRAPPER + os.fsencode(f'exec {command} "$@"\n'))
                own.chmod(0o755)
            elif source != IMAGE and not start.startswith(_WRAPPER):
                own.symlink_to(program)
    # Packages look for their data files under sys.prefix.
    for folder in (path for source in below for path in source.iterdir() if path.is_dir()):
        if not os.path.lexists(root / folder.name):
            (root / folder.name).symlink_to(folder)
