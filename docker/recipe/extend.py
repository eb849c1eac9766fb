"""python -m recipe.extend FRAMEWORK ROW PREFIX: add a row's packages to those of its base."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from recipe import install, pypi

# Programs that a package keeps to itself, and that others look for on the PATH.
PROGRAMS = {"ffmpeg": "imageio_ffmpeg/binaries/ffmpeg-*"}


def extend(framework: str, row: str, prefix: Path) -> None:
    python = prefix / "bin/python"
    site_packages = next(prefix.glob("lib/python3.??/site-packages"))
    before = _listing(site_packages)
    install._announce("Adding PyPI packages")
    lock = (install.DOCKER / framework / f"{row}.pypi.txt").read_text()
    with tempfile.TemporaryDirectory() as scratch:
        pypi.install(lock, python, Path(scratch))
    # A bill of materials would list the conda packages that these have replaced.
    names = re.findall(r"(?m)^[\w-]+", lock)
    install._remove(prefix, [f"conda-meta/{name}-[0-9]*.json" for name in names])
    install._remove(site_packages, install.UNUSED_IN_SITE_PACKAGES)
    for name, pattern in PROGRAMS.items():
        for program in site_packages.glob(pattern):
            (prefix / "bin" / name).symlink_to(os.path.relpath(program, prefix / "bin"))

    install._announce("Compiling bytecode")
    changed = {path.relative_to(site_packages).parts[0] for path in _new(site_packages, before)}
    compile_all = [str(python), "-Wignore", "-m", "compileall", "-qq", "-j0"]
    subprocess.run([*compile_all, *(site_packages / name for name in sorted(changed))])
    subprocess.run([python, "-m", "pip", "check", "--no-cache-dir"], check=True)


def clone(base: Path, prefix: Path) -> None:
    """Make a prefix of links to another's files. Python goes by where its program is."""
    prefix.mkdir(parents=True, exist_ok=True)
    # Hidden files are the cache's own, such as the one that says that a prefix is complete.
    parts = [path for path in base.iterdir() if not path.name.startswith(".")]
    if subprocess.run(["cp", "-al", *parts, prefix], capture_output=True).returncode:
        subprocess.run(["cp", "-a", "--remove-destination", *parts, prefix], check=True)
    for program in (prefix / "bin").iterdir():
        if program.is_file() and not program.is_symlink():
            with program.open("rb") as file:
                script = b"#!" + file.read() if file.read(2) == b"#!" else b""
            if bytes(base) in script:
                program.unlink()
                program.write_bytes(script.replace(bytes(base), bytes(prefix)))
                program.chmod(0o755)


def export(prefix: Path, before: dict[Path, tuple[int, int]], folder: Path) -> None:
    """Put the changes in a folder: new files below `added`, and a list of what is `removed`."""
    for path in _new(prefix, before):
        copy = folder / "added" / path.relative_to(prefix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy, follow_symlinks=False)
    gone = (path for path in before if not os.path.lexists(path) and path.parent.exists())
    (folder / "removed").write_text("".join(f"{path}\n" for path in sorted(gone)))


def _listing(folder: Path) -> dict[Path, tuple[int, int]]:
    found = ((path, path.lstat()) for path in folder.rglob("*"))
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found}


def _new(folder: Path, before: dict[Path, tuple[int, int]]) -> list[Path]:
    changed = (path for path, state in _listing(folder).items() if before.get(path) != state)
    return [path for path in changed if path.is_symlink() or not path.is_dir()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework")
    parser.add_argument("row")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--base", type=Path, help="make the prefix from this one first")
    parser.add_argument("--export", type=Path, help="also put the changes in this folder")
    options = parser.parse_args()
    # The caller's own packages must not count as installed in the prefix.
    os.environ["PYTHONNOUSERSITE"] = "1"
    os.environ.pop("PYTHONPATH", None)
    if options.base:
        clone(options.base, options.prefix)
    before = _listing(options.prefix) if options.export else {}
    extend(options.framework, options.row, options.prefix)
    if options.export:
        export(options.prefix, before, options.export)


if __name__ == "__main__":
    main()
