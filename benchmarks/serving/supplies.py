"""What is made before anything is timed: the peers, the models, and a copy of the checkout."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sagedock
from benchmarks.serving import processes
from benchmarks.serving.answers import Case
from benchmarks.serving.containers import (
    PACKAGE,
    PACKAGE_INSIDE,
    PACKAGE_ROOT,
    blamed,
    mount,
    program,
    started,
)
from sagedock.events import progress, say
from sagedock.images.catalogue import Image
from sagedock.images.certificates import CERTIFICATE_SETTINGS, host_certificates
from sagedock.images.prefix import Prefix
from sagedock.storage.cache import cached
from sagedock_contract import archives
from sagedock_contract.errors import UserError

CHECKOUT = PACKAGE.parents[1]
SOURCE_FOLDERS = ("compat", "contract", "debugger", "serving", "training")
_AS_CALLER = [f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp", "--env=USER=user"]
_PYTORCH = Image("pytorch", "inference")
_PYTHON = CHECKOUT / "docker/pytorch/cpu.conda.txt"
_FROM_THE_HUB = ("real", "huggingface")
LIBRARIES = "/opt/libraries"


def peers() -> Path:
    """Python packages and Java. They are mounted into our image, so all have the same torch."""

    def fill(folder: Path) -> None:
        with progress(f"Installing the peers into {folder}, once"):
            command = [f"{PACKAGE_INSIDE}/install-peers"]
            _fill(folder, Image("pytorch", "training"), command, _online())

    # The conda lock names the Python that the toolkit's C extension is built for.
    inputs = [*sorted(PACKAGE.glob("*peers.txt")), PACKAGE / "install-peers", _PYTHON]
    return cached("bench-peers", inputs, fill)


def libraries() -> Path:
    """transformers and timm, both as `wheels` and installed in `site-packages`."""

    def fill(folder: Path) -> None:
        wanted = f"--quiet --no-cache-dir --no-deps -r {PACKAGE_INSIDE}/libraries.txt"
        script = (
            f"pip download {wanted} --dest /out/wheels && "
            f"pip install {wanted} --no-index -f /out/wheels --target /out/site-packages"
        )
        with progress(f"Installing libraries into {folder}, once"):
            _fill(folder, _PYTORCH, ["sh", "-c", script], [*_AS_CALLER, *_online()])

    return cached("bench-libraries", [PACKAGE / "libraries.txt", _PYTHON], fill)


def models(kind: str) -> Path:
    """Those of a framework, or the "real" ones."""

    def fill(folder: Path) -> None:
        image = _PYTORCH
        options = [*_AS_CALLER, *(_online() if kind in _FROM_THE_HUB else ["--network=none"])]
        if kind == "real":
            options.append(mount(libraries(), LIBRARIES))
            options.append(f"--env=PYTHONPATH={PACKAGE_ROOT}:{LIBRARIES}/site-packages")
        else:
            image = Image(kind, "inference")
        with progress(f"Making {kind} models in {folder}, once"):
            _fill(folder, image, program(f"make_{kind}"), options)

    programs = PACKAGE / "programs"
    inputs = [programs / f"make_{kind}.py", programs / "case_files.py", PACKAGE / "libraries.txt"]
    return cached(f"bench-{kind}", [*inputs, *sorted(programs.glob("handlers/*.py"))], fill)


def installed(lock: str, prefix: Prefix) -> Path:
    """The packages of one of our locks, for a process on this machine."""

    def fill(folder: Path) -> None:
        options = ["--no-deps", "--no-build-isolation", f"--target={folder}/site-packages"]
        with progress(f"Installing {lock} into {folder}, once"):
            command = ["python", "-m", "pip", "install", *options, "-r", str(PACKAGE / lock)]
            processes.run(prefix, command, {})

    # By that name `optimize` tells a library's code from the user's.
    name = f"bench-local-{Path(lock).stem}"
    return cached(name, [PACKAGE / lock, _PYTHON], fill) / "site-packages"


def gpu_models(prefix: Prefix, variables: Mapping[str, str], are_small: bool) -> Path:
    path = os.pathsep.join(filter(None, [str(CHECKOUT), variables.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "REHEARSAL": "1" * are_small}
    return _made_here("rehearsal" if are_small else "gpu", prefix, ["make_gpu"], settings)


def formats(library: str, prefix: Prefix) -> Path:
    return _made_here(library, prefix, ["formats", "write", library], {}) / library


def _made_here(name: str, prefix: Prefix, command: list[str], variables: dict[str, str]) -> Path:
    def fill(folder: Path) -> None:
        with progress(f"Making {name} models in {folder}, once"):
            whole = [*program(command[0]), *command[1:]]
            processes.run(prefix, whole, variables | {"OUT": str(folder)})

    inputs = [*sorted(PACKAGE.glob("programs/**/*.py")), PACKAGE / "libraries.txt"]
    return cached(f"bench-{name}-for-{prefix.bin.parent.name}", inputs, fill)


def optimized(folder: Path, cases: Sequence[Case], target: Path, **options: Any) -> str:
    """Unpack there what `sagedock optimize` makes of the first two cases. Returns the engine."""
    archive = target.with_suffix(".tar.gz")
    options = options or {
        "volumes": [f"{libraries()}:{LIBRARIES}:ro"],
        "environment": {"PYTHONPATH": f"{LIBRARIES}/site-packages"},
    }
    samples = [sagedock.Sample(case.body, case.content_type) for case in cases[:2]]
    result = sagedock.optimize(folder, archive, samples, **options)
    if not (engine := result.modules[0].engine):
        raise UserError(f"{folder} was left eager: {result.modules[0].reason}")
    archives.unpack(archive, target)
    say(f"Optimized for {engine}")
    return engine


def _online() -> list[str]:
    names = ["PIP_INDEX_URL", *(name for name in os.environ if name.startswith("HF_HUB_"))]
    options = [f"--env={name}" for name in names]
    if certificates := host_certificates():
        inside = "/etc/host-certificates.pem"
        options.append(mount(certificates, inside))
        options += [f"--env={name}={inside}" for name in CERTIFICATE_SETTINGS]
    return options


def copy_source(checkout: Path, folder: Path) -> None:
    """Compiled as an image's code is, and safe from edits during the run."""
    for name in SOURCE_FOLDERS:
        if not (checkout / name).is_dir():
            raise UserError(f"{checkout} has no folder {name}. Name a checkout of sagedock.")
        shutil.copytree(checkout / name, folder / name)
    (folder / "docker").mkdir()
    shutil.copy(checkout / "docker/matrix.toml", folder / "docker")
    command = ["python", "-m", "compileall", "-q", "/out"]
    _fill(folder, _PYTORCH, command, [*_AS_CALLER, "--network=none"])


def _fill(folder: Path, image: Image, command: Sequence[str], options: Sequence[str]) -> None:
    folder.mkdir(exist_ok=True)
    options = [mount(folder, "/out", writable=True), *options]
    with (
        started(image.name, command, {"PYTHONPATH": PACKAGE_ROOT}, options) as container,
        blamed(" ".join(command), container),
    ):
        container.wait()
