"""python -m recipe.lock [--upgrade] [FRAMEWORK[:ROW] ...]: write the matrix's locks."""

import argparse
import json
import tempfile
import tomllib
from pathlib import Path

from recipe import conda, pypi
from sagedock_contract.rows import Row, read_rows

DOCKER = Path(__file__).parents[1]


def lock(row: Row, patched: dict[str, list[str]], upgrade: bool) -> None:
    """Lock what a row asks for. PyPI adds only what conda-forge has not brought."""
    stem, pins = DOCKER / row.framework / row.tag, list(row.facts["pins"])
    conda_lock = conda.solve([f"python {row.python}.*", *row.facts["conda"]], pins)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        python = scratch / "prefix/bin/python"
        conda.install(conda_lock, scratch / "prefix", scratch / "cache")
        present = json.loads(pypi.uv_pip("list", "--quiet", "--python", python, "--format=json"))
        pins += [f"{package['name']}=={package['version']}" for package in present]
        (scratch / "constraints.txt").write_text("\n".join(pins))
        (scratch / "uv.toml").write_text(_overrides(list(row.facts["overrides"]), patched))
        pypi.uv_pip(
            *("compile", "-", "--quiet", "--no-header", "--no-annotate", "--no-build-isolation"),
            *("--python", python, "--python-platform=x86_64-manylinux_2_28"),
            *("--constraints", scratch / "constraints.txt"),
            *("--config-file", scratch / "uv.toml"),
            *("--output-file", f"{stem}.pypi.txt"),
            *(f"--no-emit-package={package['name']}" for package in present),
            *(["--upgrade"] if upgrade else []),
            stdin="\n".join(row.facts["pypi"]),
        )
        add_hashes(Path(f"{stem}.pypi.txt"), python)
    Path(f"{stem}.conda.txt").write_text(conda_lock)


def add_hashes(listing: Path, python: Path) -> None:
    """Hash the wheels that this Python can install on x86-64 Linux, or else the source archive."""
    resolved = pypi.uv_pip(
        *("compile", listing, "--quiet", "--no-deps", "--no-build-isolation"),
        *("--python", python, "--python-platform=x86_64-manylinux_2_40", "--format=pylock.toml"),
    )
    entries = []
    for package in tomllib.loads(resolved)["packages"]:
        files = package.get("wheels") or [package["sdist"]]
        hashes = sorted(f"--hash=sha256:{file['hashes']['sha256']}" for file in files)
        entries.append(" \\\n    ".join([f"{package['name']}=={package['version']}", *hashes]))
    listing.write_text("\n".join(entries) + "\n")


def _overrides(everywhere: list[str], patched: dict[str, list[str]]) -> str:
    scoped = (
        f'{{ package = {{ name = "{name}" }}, dependencies = {json.dumps(requirements)} }}'
        for name, requirements in patched.items()
    )
    return f"override-dependencies = [{', '.join([*map(json.dumps, everywhere), *scoped])}]\n"


def main() -> None:
    matrix = tomllib.loads((DOCKER / "matrix.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(matrix["frameworks"]))
    parser.add_argument("--upgrade", action="store_true", help="also move PyPI pins forward")
    options = parser.parse_args()
    for name in options.names:
        rows = [r for r in read_rows(matrix) if name in (r.framework, f"{r.framework}:{r.tag}")]
        if not rows:
            parser.error(f"{name} names no row. Give one such as pytorch or pytorch:1.13-cpu.")
        for row in rows:
            print(f"Locking {row.framework}:{row.tag}", flush=True)
            lock(row, matrix["patched"], options.upgrade)


if __name__ == "__main__":
    main()
