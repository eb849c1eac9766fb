"""What is made before anything is timed: the peers, the models, and a copy of the checkout."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.serving.containers import (
    PACKAGE,
    PACKAGE_INSIDE,
    PACKAGE_ROOT,
    blamed,
    mount,
    program,
    started,
)
from sagedock.events import progress
from sagedock.images.catalogue import Image
from sagedock.images.certificates import host_certificates
from sagedock.storage.cache import cached
from sagedock_contract.errors import UserError

CHECKOUT = PACKAGE.parents[1]
SOURCE_FOLDERS = ("compat", "contract", "debugger", "serving", "training")
_AS_CALLER = [f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp", "--network=none"]


def peers() -> Path:
    """Python packages and Java. They are mounted into our image, so all have the same torch."""

    def fill(folder: Path) -> None:
        options = ["--env=PIP_INDEX_URL"]
        if certificates := host_certificates():
            inside = "/etc/host-certificates.pem"
            options += [mount(certificates, inside), f"--env=PIP_CERT={inside}"]
        with progress(f"Installing the peers into {folder}, once"):
            command = [f"{PACKAGE_INSIDE}/install-peers"]
            _fill(folder, Image("pytorch", "training"), command, options)

    # The conda lock names the Python that the toolkit's C extension is built for.
    python = CHECKOUT / "docker/pytorch/cpu.conda.txt"
    return cached("bench-peers", [PACKAGE / "peers.txt", PACKAGE / "install-peers", python], fill)


def models(framework: str) -> Path:
    def fill(folder: Path) -> None:
        with progress(f"Making {framework} models in {folder}, once"):
            _fill(folder, Image(framework, "inference"), program(f"make_{framework}"), _AS_CALLER)

    programs = PACKAGE / "programs"
    inputs = [programs / f"make_{framework}.py", programs / "case_files.py"]
    return cached(f"bench-{framework}", [*inputs, *sorted(programs.glob("handlers/*.py"))], fill)


def copy_source(checkout: Path, folder: Path) -> None:
    """Compiled as an image's code is, and safe from edits during the run."""
    for name in SOURCE_FOLDERS:
        if not (checkout / name).is_dir():
            raise UserError(f"{checkout} has no folder {name}. Name a checkout of sagedock.")
        shutil.copytree(checkout / name, folder / name)
    command = ["python", "-m", "compileall", "-q", "/out"]
    _fill(folder, Image("pytorch", "inference"), command, _AS_CALLER)


def _fill(folder: Path, image: Image, command: Sequence[str], options: Sequence[str]) -> None:
    folder.mkdir(exist_ok=True)
    options = [mount(folder, "/out", writable=True), *options]
    with (
        started(image.name, command, {"PYTHONPATH": PACKAGE_ROOT}, options) as container,
        blamed(" ".join(command), container),
    ):
        container.wait()
