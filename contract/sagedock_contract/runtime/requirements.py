"""Installs what a code folder asks for into a cached environment that sees the image's packages.

The image's own site-packages is never written, so this works under any UID on a read-only root.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from sagedock_contract.code import copy_folder
from sagedock_contract.requirement_files import RequirementsFile, fingerprint, normalized, wheels_in
from sagedock_contract.runtime import (
    cache_keys,
    environments,
    lending,
    opencv,
    origins,
    stand_ins,
    venvs,
)
from sagedock_contract.runtime.installer import Installer, RequirementsError

__all__ = ["BAKED", "Overlay", "RequirementsError", "baked_record", "install"]

BAKED = venvs.IMAGE / "baked-requirements.txt"
_STAND_INS = "stand-ins.txt"
"""In an environment, the warning that each of its users gets."""


@dataclass(frozen=True)
class Overlay:
    """An environment in front of the image's. Distributions go by their normalized names."""

    python: Path
    bin: Path
    site_packages: Path
    """Add it with `site.addsitedir`, since it may hold .pth files, and put it first."""
    layers: Sequence[Path]
    """The environments that hold its packages, the top one first."""
    installed: Mapping[str, str]
    """The version of each distribution that the overlay holds."""
    replaced_distributions: Mapping[str, str]
    """The image's version of each distribution that the overlay hides."""
    replaced_modules: frozenset[str]
    """The top-level modules that both the image and the overlay have."""


def install(
    code_dir: Path,
    *,
    package: bool = False,
    installing: Callable[[], None] = lambda: None,
    warn: Callable[[str], object] = lambda _: None,
) -> Overlay | None:
    """Install `code_dir`'s requirements.txt and, with `package`, the folder itself.

    Returns None if the image already has all that is asked for, and raises RequirementsError.
    Callers in one run who ask for the same things share one environment, whichever folder they
    ask from.
    `installing` is called once if the caller will have to wait for pip. `warn` is told of pins that
    other versions stand in for.
    """
    code_dir = code_dir.absolute()
    listing = code_dir / "requirements.txt"
    persistent = environments.persistent_folder()
    try:
        requirements = RequirementsFile(listing, code_dir) if listing.is_file() else None
        # pip would fetch a git+ or other direct address again, even with the package in place.
        if requirements and BAKED.is_file() and BAKED.read_text() == baked_record(requirements):
            requirements = None
        if not requirements and not package:
            return None
        if requirements and (warning := stand_ins.use_the_images(requirements, code_dir)):
            warn(warning)
        if (
            requirements
            and persistent
            and (held := origins.editable_with_credentials(requirements))
        ):
            persistent, installing = None, functools.partial(_explain_uncached, held, installing)
        layers = _Layers(code_dir, persistent, installing)
        # Separate layers, so that editing the package does not reinstall the requirements.
        if requirements:
            layers.add_requirements(requirements)
            if (note := layers.roots[0] / _STAND_INS).is_file():
                warn(note.read_text())
        if package:
            layers.add_package()
        if persistent:
            layers.add_private()
    except OSError as error:
        raise RequirementsError(
            f"Cannot install the requirements of {code_dir}: {error}. "
            f"The code must be readable, and {persistent or tempfile.gettempdir()} must have room."
        ) from error
    overlay = _describe(layers.roots)
    return overlay if overlay.installed else None


def baked_record(requirements: RequirementsFile) -> str:
    """What BAKED holds in an image that has these requirements installed."""
    return f"format 1\n{requirements.fingerprint()}\n"


def _explain_uncached(holder: str, installing: Callable[[], None]) -> None:
    installing()
    lending.say(
        f"the requirements are not cached, as an editable one may have a credential in {holder}. "
        "Move that out of it, or remove -e"
    )


class _Layers:
    """Environments, each of which sees those that were added before it."""

    def __init__(
        self, code_dir: Path, persistent: Path | None, installing: Callable[[], None]
    ) -> None:
        self._code_dir, self._persistent = code_dir, persistent
        self._installing = functools.cache(installing)
        self._index_options: list[str] = []
        self.roots: list[Path] = []
        """The top one first."""

    def add_requirements(self, requirements: RequirementsFile) -> None:
        subject = "requirements.txt"

        def fill(root: Path, installer: Installer) -> None:
            editables = root / origins.EDITABLES
            if warning := stand_ins.install(installer, requirements, editables, subject=subject):
                (root / _STAND_INS).write_text(warning)

        self._index_options = [*requirements.index_options()]
        settings = cache_keys.pip_settings(requirements.variables())
        wheels = map(fingerprint, wheels_in(self._code_dir))
        wanted = [requirements.fingerprint(), settings, *wheels]
        self._add(subject, fill, wanted, [*requirements.remote_lines()])

    def add_package(self) -> None:
        subject = "the package in the code folder"

        def fill(_: Path, installer: Installer) -> None:
            copy = installer.scratch / "package" / self._code_dir.name
            copy_folder(self._code_dir, copy)
            installer.install(str(copy), subject=subject)

        wanted = [fingerprint(self._code_dir), cache_keys.pip_settings(set())]
        self._add(subject, fill, wanted, [])

    def add_private(self) -> None:
        """Add an empty layer, so that what a script installs by itself reaches no other run."""

        def build(root: Path) -> None:
            venvs.create(root, self.roots)
            venvs.adopt_files(root, self.roots)

        key = cache_keys.digest(self.roots, environments.run_id())
        self.roots.insert(0, environments.provide(key, build))

    def _add(
        self,
        subject: str,
        fill: Callable[[Path, Installer], None],
        wanted: list[str],
        lines: list[str],
    ) -> None:
        """Add a layer. `fill` installs into the environment that it is given."""

        def build(root: Path) -> lending.InstallReport:
            self._installing()
            venvs.create(root, self.roots)
            site_packages = venvs.site_packages(root)
            if not self.roots:
                opencv.declare_headless_as_desktop(site_packages)
            # Copies of requirements files and of projects may hold credentials.
            with environments.scratch_folder() as scratch:
                installer = Installer(root / "bin/python", self._code_dir, scratch)
                fill(root, installer)
                opencv.swap_desktop_builds(site_packages, installer, self._index_options)
            if self._persistent:
                origins.remove_credentials(root)
            venvs.adopt_files(root, self.roots)
            unpinned = origins.unpinned(root, lines, installer.used_index)
            return lending.InstallReport(unpinned, installer.has_compiled)

        # Environments hold absolute paths, so their locations are part of the key.
        key = cache_keys.digest(cache_keys.python_packages(), self._persistent, self.roots, wanted)
        if self._persistent:
            recipe = lending.Recipe(key, subject, build, lambda: origins.branches(lines))
            root = lending.borrow(self._persistent, recipe, self._installing)
        else:
            root = environments.provide(key, build, None, lambda: nullcontext(self._installing()))
        self.roots.insert(0, root)


def _describe(roots: list[Path]) -> Overlay:
    top, folders = roots[0], [venvs.site_packages(root) for root in roots]
    image = venvs.image_packages()
    # The record that stands in for opencv-python has no installer, and holds nothing.
    installed = {
        normalized(found.name): found.version
        for found in metadata.distributions(path=[*map(str, reversed(folders))])
        if found.read_text("INSTALLER")
    }
    replaced = {
        name: found.version
        for name in installed
        for found in metadata.distributions(name=name, path=[*map(str, reversed(image))])
    }
    modules = _top_level_modules(image) & _top_level_modules(folders)
    return Overlay(top / "bin/python", top / "bin", folders[0], roots, installed, replaced, modules)


def _top_level_modules(folders: list[Path]) -> frozenset[str]:
    names = (
        entry.name if entry.is_dir() else entry.name.partition(".")[0]
        for folder in folders
        for entry in folder.iterdir()
        if entry.is_dir() or entry.suffix in (".py", ".so")
    )
    return frozenset(name for name in names if name.isidentifier() and name != "__pycache__")
