"""The real SageMaker SDKs, each in an environment of its own."""

import os
import platform
import subprocess
import sys

from recipe import pypi
from sagedock.storage.cache import cached
from support.containers import CHECKOUT
from support.files import write_tree


def sdk_python(version):
    return locked_python(f"sdk-{version}")


def locked_python(name):
    """A Python that has the packages of that lock, and no others."""
    lock = CHECKOUT / f"tests/locks/{name}.txt"

    def fill(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        options = ["--quiet", "--no-deps", "--require-hashes", "--python", folder / "bin/python"]
        pypi.uv_pip("install", *options, "--requirements", lock)

    return cached(f"{name}-py{platform.python_version()}", [lock], fill) / "bin/python"


def launcher_variables(version, folder, python=None):
    """With these, `python` has that SDK and runs its program through launcher.py."""
    launcher = CHECKOUT / "tests/support/launcher.py"
    python = python or sdk_python(version)
    write_tree(folder, {"python": f'#!/bin/sh\nexec "{python}" "{launcher}" "$@"\n'})
    (folder / "python").chmod(0o755)
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "",  # or each start would compile the SDK again
        "XDG_DATA_HOME": str(folder / "data"),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
