"""What a handler finds around it: import path, working folder, packages and home."""

import contextlib
import os
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from sagedock_contract.runtime import requirements
from sagedock_contract.runtime.requirements import Overlay
from sagedock_serving.handling.artifact import OpenedArtifact, open_artifact
from sagedock_serving.logs import log
from sagedock_serving.protocol import Load
from sagedock_serving.settings import Settings

Variables = dict[str, str | None]
"""Values of environment variables, with None for one that is unset."""


def provide(
    order: Load, settings: Settings, warn: Callable[[str], object] | None = None
) -> tuple[OpenedArtifact, Overlay | None]:
    """The first half of a load, which needs no framework: the model's files and requirements."""
    artifact = open_artifact(Path(order.path), Path(order.scratch), settings)
    ensure_home(Path(order.home))

    def log_once(text: str) -> None:
        if order.first:
            log.warning("Model %r: %s", order.name, text)

    return artifact, requirements.install(
        artifact.requirements_folder,
        installing=lambda: log.info("Model %r: installing its requirements", order.name),
        warn=warn or log_once,
    )


def ensure_home(home: Path) -> None:
    """Provide a writable HOME for libraries' caches, under any UID and on a read-only root."""
    if not os.access(os.environ.get("HOME", ""), os.W_OK):
        home.mkdir(parents=True, exist_ok=True)
        os.environ["HOME"] = str(home)


def use_own_temporary_folder(scratch: Path) -> None:
    """Point TMPDIR at a folder that the front removes with the model."""
    folder = scratch / "tmp"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)


@contextlib.contextmanager
def with_variables(variables: Variables) -> Iterator[None]:
    """Set these for the block, and then restore their values from before it."""

    def assign(values: Variables) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    before = {name: os.environ.get(name) for name in variables}
    assign(variables)
    yield
    assign(before)


@contextlib.contextmanager
def with_folders(home: Path, scratch: Path | None) -> Iterator[None]:
    """Set HOME and TMPDIR for a zygote's imports, then restore them for its workers."""
    with with_variables({name: os.environ.get(name) for name in ("HOME", "TMPDIR")}):
        ensure_home(home)
        if scratch:
            use_own_temporary_folder(scratch)
        yield
        tempfile.tempdir = None


def activate(overlay: Overlay) -> None:
    before = list(sys.path)
    site.addsitedir(str(overlay.site_packages))
    added = [entry for entry in sys.path if entry not in before]
    # As in any environment, the standard library still comes first.
    position = min(before.index(folder) for folder in site.getsitepackages() if folder in before)
    sys.path[:] = [*before[:position], *added, *before[position:]]
    sys.executable = str(overlay.python)
    _prepend("PATH", [overlay.bin])


def enter(artifact: OpenedArtifact) -> None:
    sys.path[:0] = map(str, artifact.import_path)
    _prepend("PYTHONPATH", artifact.import_path)
    # Not importlib.invalidate_caches, whose walk would copy megabytes of the zygote's pages.
    for folder in artifact.import_path:
        sys.path_importer_cache.pop(str(folder), None)
    os.chdir(artifact.folder)
    # A script that parses arguments on import must not see the zygote's.
    sys.argv = [str(artifact.program or "serve")]


def ignore_bytecode(artifact: OpenedArtifact) -> None:
    """Import the user's modules from their source, whatever __pycache__ holds.

    Python checks only a file's size and the second of its last change, which an edit may keep.
    The loader is patched until Python can be told to ignore the bytecode of some folders.
    """
    own = tuple(f"{folder}/" for folder in (artifact.code, artifact.folder))
    path_stats = SourceFileLoader.path_stats

    def stats_unless_own(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        installed = artifact.library and path.startswith(f"{artifact.library}/")
        if path.startswith(own) and not installed:
            raise OSError("No modification time, so that the loader reads the source.")
        return path_stats(loader, path)

    SourceFileLoader.path_stats = stats_unless_own  # type: ignore[method-assign,assignment]


def _prepend(variable: str, folders: list[Path]) -> None:
    entries = [*map(str, folders), os.environ.get(variable, "")]
    os.environ[variable] = os.pathsep.join(filter(None, entries))
