"""python -m recipe.install FRAMEWORK ROW PREFIX"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from recipe import conda, pypi

DOCKER = Path(__file__).parents[1]

UNUSED = ["share/doc", "share/info", "share/man", "lib/*.a", "bin/torchserve"]
UNUSED_IN_SITE_PACKAGES = [
    *(f"{package}/**/tests" for package in ("matplotlib", "pandas", "scipy", "sklearn", "sympy")),
    "ts/frontend",
    "awscli/examples",
    # Arrow's headers, its RPC framework, and its clients for other clouds.
    *(f"pyarrow/{name}" for name in ("include", "src", "tests", "*flight*", "*azure*", "*gcs*")),
    # conda's name the machine that built them, which makes `pip freeze` useless.
    "*.dist-info/direct_url.json",
]
# PyPI has these only for CUDA. torchaudio fails to import with them, and uses Python without them.
UNUSABLE_ON_CPU = ["torchaudio/lib/*.so", "torio/lib/*.so"]

# Our code stays outside the prefix, so a change to it never rebuilds the heavy layer.
# The guards come with that code, so they are absent while the prefix is being built.
HOME = "os.environ.get('SAGEDOCK_HOME') or '/opt/sagedock'"
PATH_FILE = (
    f"import os, sys; sys.path += [os.path.join({HOME}, folder) "
    f"for folder in {(DOCKER / 'sources.txt').read_text().split()}]\n"
    f"import os; os.path.isdir(os.path.join({HOME}, 'compat/sagedock_guards')) "
    "and __import__('sagedock_guards')\n"
)
# Python 3.10 has no -P to keep the working directory off the import path.
PROGRAM = (
    '#!/bin/sh\nexec "$(dirname "$0")/python" '
    '-c "import sys; sys.path[:] = filter(None, sys.path); {}" "$@"\n'
)
PROGRAMS = {"train": "sagedock_training.main", "serve": "sagedock_serving.main"}


def install(framework: str, row: str, prefix: Path) -> None:
    python = prefix / "bin/python"
    locks = DOCKER / framework
    with tempfile.TemporaryDirectory() as scratch:
        _announce("Installing conda-forge packages")
        conda.install((locks / f"{row}.conda.txt").read_text(), prefix, Path(scratch, "conda"))
        _announce("Installing PyPI packages")
        pypi.install((locks / f"{row}.pypi.txt").read_text(), python, Path(scratch))
    site_packages = next(prefix.glob("lib/python3.??/site-packages"))
    _remove(prefix, UNUSED)
    _remove(site_packages, UNUSED_IN_SITE_PACKAGES)
    if not (site_packages / "nvidia").is_dir():
        _remove(site_packages, UNUSABLE_ON_CPU)
    _compress_service_models(site_packages)
    (site_packages / "sagedock.pth").write_text(PATH_FILE)
    _write_programs(prefix / "bin")

    _announce("Compiling bytecode")
    # Not checked: some packages ship templates and samples that are not valid Python.
    subprocess.run([python, "-Wignore", "-m", "compileall", "-qq", "-j0", site_packages.parent])
    subprocess.run([python, "-m", "pip", "check", "--no-cache-dir"], check=True)


def _compress_service_models(site_packages: Path) -> None:
    """awscli has its own botocore, which reads these gzipped but ships 100 MB of them plain."""
    for name in ("service-2.json", "endpoint-rule-set-1.json"):
        for path in site_packages.glob(f"awscli/botocore/data/*/*/{name}"):
            path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes(), 4, mtime=0))
            path.unlink()


def _write_programs(folder: Path) -> None:
    """These replace the toolkits' own `train` and `serve`."""
    for name, module in PROGRAMS.items():
        path = folder / name
        path.unlink(missing_ok=True)
        path.write_text(PROGRAM.format(f"from {module} import main; raise SystemExit(main())"))
        path.chmod(0o755)


def _remove(folder: Path, patterns: list[str]) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _announce(step: str) -> None:
    print(f"==> {step}", flush=True)


if __name__ == "__main__":
    # The caller's own packages must not count as installed in the prefix.
    os.environ["PYTHONNOUSERSITE"] = "1"
    os.environ.pop("PYTHONPATH", None)
    install(sys.argv[1], sys.argv[2], Path(sys.argv[3]).absolute())
