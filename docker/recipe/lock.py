"""python -m recipe.lock [--upgrade] [FRAMEWORK ...]: write the locks for docker/matrix.toml."""

import argparse
import json
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from recipe import conda, pypi

DOCKER = Path(__file__).parents[1]


def lock(sections: list[dict[str, Any]], stem: Path, upgrade: bool) -> None:
    """Lock what the matrix's sections ask for. PyPI adds only what conda-forge has not brought."""
    conda_lock = conda.solve([spec for section in sections for spec in section.get("conda", [])])
    requirements = [name for section in sections for name in section.get("pypi", {})]
    overrides = [line for section in sections for line in section.get("overrides", [])]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        python = scratch / "prefix/bin/python"
        conda.install(conda_lock, scratch / "prefix", scratch / "cache")
        present = json.loads(pypi.uv_pip("list", "--quiet", "--python", python, "--format=json"))
        pins = [f"{package['name']}=={package['version']}" for package in present]
        (scratch / "constraints.txt").write_text("\n".join(pins))
        (scratch / "overrides.txt").write_text("\n".join(overrides))
        pypi.uv_pip(
            *("compile", "-", "--quiet", "--generate-hashes", "--no-header", "--no-annotate"),
            *("--python", python, "--python-platform=x86_64-manylinux_2_28"),
            "--no-build-isolation",
            *("--constraints", scratch / "constraints.txt"),
            *("--overrides", scratch / "overrides.txt"),
            *("--output-file", f"{stem}.pypi.txt"),
            *(f"--no-emit-package={package['name']}" for package in present),
            *(["--upgrade"] if upgrade else []),
            stdin="\n".join(requirements),
        )
    Path(f"{stem}.conda.txt").write_text(conda_lock)


def main() -> None:
    matrix = tomllib.loads((DOCKER / "matrix.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=list(matrix["frameworks"]))
    parser.add_argument("--upgrade", action="store_true", help="also move PyPI pins forward")
    options = parser.parse_args()
    for name in options.frameworks:
        framework = matrix["frameworks"][name]
        for device, section in framework["devices"].items():
            print(f"Locking {name} for {device}", flush=True)
            lock([matrix["common"], framework, section], DOCKER / name / device, options.upgrade)


if __name__ == "__main__":
    main()
