"""python -m recipe.lock [--upgrade] [FRAMEWORK[:ROW] ...]: write the matrix's locks."""

import argparse
import json
import re
import tempfile
import tomllib
from pathlib import Path

from recipe import conda, pypi
from sagedock_contract.rows import Row, package_of, read_rows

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
        add_hashes(Path(f"{stem}.pypi.txt"), f"--python={python}")
    Path(f"{stem}.conda.txt").write_text(conda_lock)


def lock_addition(row: Row, base: Row, upgrade: bool) -> None:
    """Lock what a row adds to its base, whose packages stay unless it `replaces` them."""
    listing = DOCKER / row.framework / f"{row.tag}.pypi.txt"
    python = f"--python-version={row.python}"
    present = _locked(base)
    fixed = [pin for pin in present if package_of(pin) not in row.facts.get("replaces", ())]
    listing.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "constraints.txt").write_text("\n".join([*fixed, *row.facts["pins"]]))
        (scratch / "uv.toml").write_text(_overrides(list(row.facts["overrides"]), {}))
        pypi.uv_pip(
            *("compile", "-", "--quiet", "--no-header", "--no-annotate"),
            *(python, "--python-platform=x86_64-manylinux_2_28"),
            *("--constraints", scratch / "constraints.txt"),
            *("--config-file", scratch / "uv.toml"),
            *("--output-file", listing),
            *(["--upgrade"] if upgrade else []),
            stdin="\n".join(line for line in row.facts["pypi"] if line not in base.facts["pypi"]),
        )
    kept = set(map(package_of, fixed))
    added = [pin for pin in listing.read_text().split() if package_of(pin) not in kept]
    listing.write_text("\n".join(pin for pin in added if pin not in present))
    add_hashes(listing, python)


def _locked(row: Row) -> list[str]:
    """The Python packages in a row's two locks, as NAME==VERSION in PyPI's spelling."""
    stem = DOCKER / row.framework / row.tag
    pins = re.findall(r"(?m)^\w\S+", Path(f"{stem}.pypi.txt").read_text())
    for line in Path(f"{stem}.conda.txt").read_text().splitlines():
        name, version, build = line.split()[0].partition("/")[2].rsplit("-", 2)
        if line.endswith("  python") or re.search(r"py3\d", build):
            pins.append(f"{'torch' if name == 'pytorch' else name.replace('_', '-')}=={version}")
    return pins


def add_hashes(listing: Path, python: str) -> None:
    """Hash the wheels for x86-64 Linux, or else the source archive. `python` is uv's option."""
    resolved = pypi.uv_pip(
        *("compile", listing, "--quiet", "--no-deps", "--no-build-isolation"),
        *(python, "--python-platform=x86_64-manylinux_2_40", "--format=pylock.toml"),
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
            if row.base:
                lock_addition(row, row.base, options.upgrade)
            else:
                lock(row, matrix["patched"], options.upgrade)


if __name__ == "__main__":
    main()
