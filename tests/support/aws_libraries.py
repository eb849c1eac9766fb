"""The libraries of AWS's images, each tag's in an environment of its own.

The pins are AWS's, and so never change. The tags from before Python 3.10 all run on 3.8.
"""

import os
import subprocess

from recipe import conda, pypi
from sagedock.storage.cache import cached
from support.containers import CHECKOUT

LOCKS = CHECKOUT / "tests/locks/aws"
XGBOOST_TAGS = ("0.90-2", "1.0-1", "1.2-1", "1.2-2", "1.3-1", "1.5-1", "1.7-1", "3.0-5")
_ON_310 = ("scikit-learn-1.4-2", "xgboost-3.0-5")
_ALIKE = {"xgboost-1.2-1": "xgboost-1.2-2"}


def run_with_libraries_of(image, *arguments, **options):
    """The output of `python` with the libraries of an image such as sagemaker-xgboost:1.7-1."""
    name = image.removeprefix("sagemaker-").replace(":", "-")
    name = _ALIKE.get(name, name)
    base, lock = (
        LOCKS / f"python-{'3.10' if name in _ON_310 else '3.8'}.conda",
        LOCKS / f"{name}.txt",
    )
    prefix = cached(
        f"aws-{base.stem}", [base], lambda to: conda.install(base.read_text(), to, to / "packages")
    )
    python = prefix / "bin/python"
    return _run(python, lock, os.environ, arguments, options)


def run_with_huggingface_toolkit(runtime, *arguments, **options):
    """The output of a row's `python`, with the real toolkit in place of our stand-in."""
    lock = LOCKS / "huggingface-toolkit.txt"
    return _run(runtime.bin / "python", lock, runtime.environment, arguments, options)


def _run(python, lock, environment, arguments, options):
    flags = ["--quiet", "--no-deps", "--require-hashes", "--python", python, "-r", lock]
    folder = cached(
        f"aws-{lock.stem}", [lock], lambda to: pypi.uv_pip("install", *flags, "--target", to)
    )
    environment = environment | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}
    command = [python, "-s", "-W", "ignore", *arguments]
    return subprocess.check_output(command, env=environment, text=True, **options)
