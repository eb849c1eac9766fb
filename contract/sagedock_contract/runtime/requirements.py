"""Installs what a code folder asks for into a cached environment that sees the image's packages.

The image's own site-packages is never written, so this works under any UID on a read-only root.
"""

import hashlib
import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from sagedock_contract.code import copy_folder
from sagedock_contract.requirement_files import RequirementsFile, fingerprint, wheels_in
from sagedock_contract.runtime import environments, opencv
from sagedock_contract.runtime.installer import Installer, RequirementsError

__all__ = ["BAKED", "Overlay", "RequirementsError", "baked_record", "install"]

# Not sys.prefix, which is the overlay itself once a worker has started over in it.
_IMAGE = Path(sys.base_prefix)
BAKED = _IMAGE / "baked-requirements.txt"
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "CA_REPOSITORY_ARN")


@dataclass(frozen=True)
class Overlay:
    """An environment in front of the image's. Distributions go by their normalized names."""

    python: Path
    bin: Path
    site_packages: Path
    """Add it with `site.addsitedir`, since it may hold .pth files, and put it first."""
    installed: Mapping[str, str]
    """The version of each distribution that the overlay holds."""
    replaced_distributions: Mapping[str, str]
    """The image's version of each distribution that the overlay hides."""
    replaced_modules: frozenset[str]
    """The top-level modules that both the image and the overlay have."""


def install(code_dir: Path, *, package: bool = False) -> Overlay | None:
    """Install `code_dir`'s requirements.txt and, with `package`, the folder itself.

    Returns None if the image already has all that is asked for, and raises RequirementsError.
    Callers who ask for the same things share one environment, whichever folder they ask from.
    """
    code_dir = code_dir.absolute()
    listing = code_dir / "requirements.txt"
    try:
        requirements = RequirementsFile(listing, code_dir) if listing.is_file() else None
        # pip would fetch a git+ or other direct address again, even with the package in place.
        if requirements and BAKED.is_file() and BAKED.read_text() == baked_record(requirements):
            requirements = None
        if not requirements and not package:
            return None
        wheels = wheels_in(code_dir)
        root = environments.provide(
            _cache_key(requirements, [code_dir] if package else wheels),
            lambda root: _build(root, code_dir, requirements, wheels, package),
        )
    except OSError as error:
        raise RequirementsError(
            f"Cannot install the requirements of {code_dir}: {error}. "
            f"The code must be readable, and {tempfile.gettempdir()} must have room."
        ) from error
    overlay = _describe(root)
    return overlay if overlay.installed else None


def baked_record(requirements: RequirementsFile) -> str:
    """What BAKED holds in an image that has these requirements installed."""
    return f"format 1\n{requirements.fingerprint()}\n"


def _cache_key(requirements: RequirementsFile | None, sources: list[Path]) -> str:
    image = (sys.base_prefix, _site_packages(_IMAGE).stat().st_mtime_ns)
    index = [os.environ.get(name) for name in _INDEX_VARIABLES]
    wanted = [requirements and requirements.fingerprint(), *map(fingerprint, sources)]
    return hashlib.sha256(repr((image, index, wanted)).encode()).hexdigest()[:20]


def _build(
    root: Path,
    code_dir: Path,
    requirements: RequirementsFile | None,
    wheels: list[Path],
    package: bool,
) -> None:
    venv.create(root, system_site_packages=True, symlinks=True)
    # Here, what a killed pip leaves goes with the unfinished environment.
    scratch = root / "tmp"
    scratch.mkdir()
    installer = Installer(
        root / "bin/python", code_dir, sorted({w.parent for w in wheels}), scratch
    )
    opencv.declare_headless_as_desktop(_site_packages(root))
    if requirements:
        staged = requirements.stage(root / "requirements")
        installer.install("-r", str(staged), subject="requirements.txt")
    if package:
        copy = root / "package" / code_dir.name
        copy_folder(code_dir, copy)
        installer.install(str(copy), subject="the package in the code folder")
        shutil.rmtree(copy)
    opencv.swap_desktop_builds(_site_packages(root), installer)
    _adopt_scripts(root / "bin")


def _adopt_scripts(bin_folder: Path) -> None:
    """Make the image's Python programs, such as torchrun, run in the overlay too."""
    for script in (_IMAGE / "bin").iterdir():
        wrapper = bin_folder / script.name
        if wrapper.exists() or not script.is_file():
            continue
        with script.open("rb") as stream:
            if not re.match(rb"#!(/bin/sh\n'''exec')?.*python", stream.read(512)):
                continue
        command = shlex.join([str(bin_folder / "python"), str(script)])
        wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        wrapper.chmod(0o755)


def _site_packages(root: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))


def _describe(root: Path) -> Overlay:
    site_packages = _site_packages(root)
    image = _site_packages(_IMAGE)
    # The record that stands in for opencv-python has no installer, and holds nothing.
    installed = {
        re.sub(r"[-_.]+", "-", found.name).lower(): found.version
        for found in metadata.distributions(path=[str(site_packages)])
        if found.read_text("INSTALLER")
    }
    replaced = {
        name: found.version
        for name in installed
        for found in metadata.distributions(name=name, path=[str(image)])
    }
    modules = _top_level_modules(site_packages) & _top_level_modules(image)
    return Overlay(root / "bin/python", root / "bin", site_packages, installed, replaced, modules)


def _top_level_modules(site_packages: Path) -> frozenset[str]:
    names = (
        entry.name if entry.is_dir() else entry.name.partition(".")[0]
        for entry in site_packages.iterdir()
        if entry.is_dir() or entry.suffix in (".py", ".so")
    )
    return frozenset(name for name in names if name.isidentifier() and name != "__pycache__")
