"""A prefix around an interpreter that the machine already has, which is left as it is."""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock.images.catalogue import Image
from sagedock.images.context import package_folders
from sagedock.images.prefix import Prefix
from sagedock.storage.cache import cached
from sagedock.wording import option
from sagedock_contract.errors import UserError

_OLDEST = [3, 10]
# Each module that our programs import, with the package that has it.
_NEEDS = {
    "training": {
        "boto3": "boto3",
        "packaging": "packaging",
        "psutil": "psutil",
        "sagemaker_training": "sagemaker-training",
    },
    "inference": {
        **{name: name for name in ("httptools", "msgspec", "numpy", "orjson", "packaging")},
        **{name: name for name in ("threadpoolctl", "uvloop")},
        "prometheus_client": "prometheus-client",
        "yaml": "pyyaml",
    },
}
_NEEDS_ON_OLDEST = {"async_timeout": "async-timeout", "tomli": "tomli"}
_ADAPTERS_NEED = {
    "tensorflow": {name: name for name in ("psutil", "requests", "uvicorn")},
    "tabular": {"scipy": "scipy", "sklearn": "scikit-learn"},
}
# Any Python 3 must be able to say that it is too old.
_PROBE = """
import importlib.util, json, os, sys, sysconfig
print("\\n" + json.dumps({
    "version": sys.version_info[:2],
    "executable": os.path.realpath(sys.executable),
    "sites": [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))],
    "scripts": sysconfig.get_path("scripts"),
    "modules": [name for name in sys.argv[1:] if importlib.util.find_spec(name)],
}))
"""
_PATH_FILE = """\
import os, sys; sys.path += [os.path.join(os.environ.get("SAGEDOCK_HOME", "/opt/sagedock"), \
folder) for folder in {folders!a}]
import site; list(map(site.addsitedir, {sites!a}))
import importlib.util as util; util.find_spec("sagedock_guards") and __import__("sagedock_guards")
"""
_PIP = "#!/usr/bin/env python\nimport runpy\nrunpy.run_module('pip', run_name='__main__')\n"
_PROGRAMS = {"train": "sagedock_training.main", "serve": "sagedock_serving.main"}
_PROGRAM = """#!/bin/sh
exec "$(dirname "$0")/python" -c "import sys; sys.path[:] = filter(None, sys.path); \
from {} import main; raise SystemExit(main())" "$@"
"""


@dataclass(frozen=True)
class BorrowedPrefix(Prefix):
    """A virtual environment with no packages, which sees the interpreter's, and our code."""

    sites: tuple[str, ...]
    has_keras_2: bool

    @property
    def environment(self) -> dict[str, str]:
        variables = super().environment
        # What a row says of its versions and kernels is not true of these.
        del variables["SAGEDOCK_ROW"]
        if not self.has_keras_2:
            variables.pop("TF_USE_LEGACY_KERAS", None)
        return variables | {
            "SAGEDOCK_PREFIX": str(self.bin.parent),
            "SAGEDOCK_SITE_PACKAGES": os.pathsep.join(self.sites),
        }


def borrow_prefix(python: str | os.PathLike[str], image: Image) -> Prefix:
    """Raises UserError unless it has all that the image's `train` or `serve` needs."""
    facts = image.row.facts
    needs = dict(_NEEDS[image.job])
    if image.job == "inference":
        for row in filter(None, (image.row, image.row.base)):
            needs |= {row.facts["modules"][0]: row.facts["modules"][0]}
        needs |= _ADAPTERS_NEED.get(facts["adapter"], {})
    found = _probe(python, [*needs, *_NEEDS_ON_OLDEST, "tf_keras"])
    if found["version"] < _OLDEST:
        version = "{}.{}".format(*found["version"])
        raise UserError(f"{python} is Python {version}. Give {option('python')} 3.10 or later.")
    needs |= _NEEDS_ON_OLDEST if found["version"] == _OLDEST else {}
    if lacking := [package for module, package in needs.items() if module not in found["modules"]]:
        raise UserError(
            f"{python} lacks packages that {image.job} needs. "
            f"Add them, or leave out {option('python')}: pip install {' '.join(lacking)}"
        )
    has_keras_2 = "tf_keras" in found.pop("modules")
    found["programs"] = sorted(map(str, Path(found["scripts"]).glob("*")))
    key = hashlib.sha256(repr([found, package_folders()]).encode()).hexdigest()[:12]
    folder = cached(f"python-{key}", [Path(__file__)], lambda root: _fill(root, found))
    return BorrowedPrefix(image, folder / "bin", tuple(found["sites"]), has_keras_2)


def _probe(python: str | os.PathLike[str], modules: list[str]) -> dict[str, Any]:
    fix = f"Give {option('python')} the path of an interpreter, such as .venv/bin/python."
    if not (program := shutil.which(Path(python).expanduser() if "/" in str(python) else python)):
        raise UserError(f"There is no program {python}. {fix}")
    try:
        # As in a job, PYTHONPATH is ignored, and so is the working folder.
        command = [os.path.abspath(program), "-B", "-E", "-c", _PROBE, *modules]
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, TypeError):
        raise UserError(f"{python} does not run as Python 3. {fix}") from None


def _fill(root: Path, found: dict[str, Any]) -> None:
    name, executable = "python{}.{}".format(*found["version"]), Path(found["executable"])
    programs, packages = root / "bin", root / "lib" / name / "site-packages"
    programs.mkdir(parents=True)
    packages.mkdir(parents=True)
    settings = f"home = {executable.parent}\ninclude-system-site-packages = false\n"
    (root / "pyvenv.cfg").write_text(settings)
    path_file = _PATH_FILE.format(folders=package_folders(), sites=found["sites"])
    (packages / "sagedock.pth").write_text(path_file)
    for alias in ("python", "python3", name):
        (programs / alias).symlink_to(executable)
    # The interpreter's own pip, wherever it is, would install into its environment.
    own = dict.fromkeys(("pip", "pip3"), _PIP)
    own |= {program: _PROGRAM.format(module) for program, module in _PROGRAMS.items()}
    for program, text in own.items():
        (programs / program).write_text(text)
        (programs / program).chmod(0o755)
    for script in map(Path, found["programs"]):
        is_new = not (script.name.startswith("python") or script.name in own)
        if is_new and os.access(script, os.R_OK):
            (programs / script.name).symlink_to(script)
