"""PyPI packages from a hashed lock. Those named in docker/patches are rebuilt on the way."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import patch_ng

PATCHES = Path(__file__).parents[1] / "patches"


def uv_pip(*arguments: str | Path, stdin: str | None = None) -> str:
    """Run `uv pip`, with the index that the user gave to pip."""
    environment = {**os.environ, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1", "UV_SYSTEM_CERTS": "1"}
    if index := os.environ.get("PIP_INDEX_URL"):
        environment["UV_DEFAULT_INDEX"] = index
    command = [sys.executable, "-m", "uv", "pip", *arguments]
    return subprocess.run(
        command, env=environment, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def install(lock: str, python: Path, scratch: Path) -> None:
    entries = {entry.partition("==")[0]: entry for entry in re.split(r"\n(?=\w)", lock.strip())}
    patched = [name for name in entries if (PATCHES / name).is_dir()]
    plain = "\n".join(entry for name, entry in entries.items() if name not in patched)
    # Without isolation a source package builds with the locked setuptools, not a fresh download.
    options = ["install", "--quiet", "--python", str(python), "--no-deps", "--no-build-isolation"]
    uv_pip(*options, "--require-hashes", "--requirements", "-", stdin=plain)

    wheels = scratch / "wheels"
    wheels.mkdir()
    for name in patched:
        source = _fetch_source(entries[name], python, scratch / name)
        _apply_patches(PATCHES / name, source, python)
        _build_wheel(source, python, wheels)
    if patched:
        uv_pip(*options, "--no-index", "--find-links", wheels, *patched)


def _fetch_source(entry: str, python: Path, folder: Path) -> Path:
    """Download and unpack a wheel or source archive; pip checks its hash."""
    folder.mkdir()
    (folder / "lock.txt").write_text(entry)
    download = ["download", "--no-deps", "--no-build-isolation", "--require-hashes"]
    _pip(python, *download, "-r", folder / "lock.txt", "--dest", folder / "download")
    [archive] = (folder / "download").iterdir()
    if archive.suffix == ".whl":
        subprocess.run([python, "-m", "wheel", "unpack", archive, "-d", folder / "src"], check=True)
    else:
        shutil.unpack_archive(archive, folder / "src")
    [source] = (folder / "src").iterdir()
    return source


def _apply_patches(patches: Path, source: Path, python: Path) -> None:
    """In order of name: each `.patch`, and each `.py` for a change too mechanical for a diff."""
    for path in sorted(patches.iterdir()):
        if path.suffix == ".py":
            subprocess.run([python, "-B", path], cwd=source, check=True)
        elif path.suffix == ".patch":
            patch = patch_ng.fromfile(str(path))
            if not patch or not patch.apply(root=str(source)):
                raise SystemExit(f"{path} does not apply to {source.name}. Update the patch.")


def _build_wheel(source: Path, python: Path, wheels: Path) -> None:
    if any(source.glob("*.dist-info")):
        subprocess.run([python, "-m", "wheel", "pack", source, "-d", wheels], check=True)
    else:
        _pip(python, "wheel", "--no-deps", "--no-build-isolation", source, "--wheel-dir", wheels)


def _pip(python: Path, *arguments: str | Path) -> None:
    quiet = ["--quiet", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([python, "-m", "pip", *quiet, *arguments], check=True)
