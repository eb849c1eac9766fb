"""Modules that a zygote imports so that each of many workers need not."""

import contextlib
import fcntl
import os
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from sagedock_contract.errors import UserError
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import describe
from sagedock_serving.protocol import Statements
from sagedock_serving.settings import Settings

_SETTING = "SAGEDOCK_PRELOAD"
_NO_DEFAULTS = "none"


def import_modules(adapter: Adapter, settings: Settings) -> frozenset[str]:
    """Make the first zygote's imports. Returns the new top-level module names."""
    named = [name for name in settings.preload if name.lower() != _NO_DEFAULTS]
    usual = adapter.usual_imports if settings.multi_model and wants_defaults(settings) else ()
    imported: frozenset[str] = frozenset()
    for name in (*usual, *named):
        try:
            imported |= import_all(adapter, [(name, [])])
        except UserError as error:
            fix = f"Remove it from {_SETTING}" if name in named else f"Set {_SETTING} to none"
            raise UserError(f"{error} {fix}.") from None
    return imported


def import_all(adapter: Adapter, statements: Statements) -> frozenset[str]:
    """Returns the new top-level module names. After a UserError, it is not safe to fork."""
    before, threads = set(sys.modules), _thread_count()
    for module, names in statements:
        try:
            with adapter.preloading():
                __import__(module, fromlist=names)
        except (Exception, SystemExit) as error:
            raise UserError(f"Importing {module!r} fails ({describe(error)}).") from None
        if _thread_count() > threads:
            raise UserError(
                f"Importing {module!r} starts threads, which would make forked workers hang."
            )
    return frozenset(name for name in sys.modules.keys() - before if "." not in name)


def import_model_packages(adapter: Adapter, statements: Statements) -> frozenset[str]:
    """`import_all` for a model's packages, which may also leave open files and finalizers."""
    before = _unshareable_files()
    imported = import_all(adapter, statements)
    if opened := _unshareable_files() - before:
        raise UserError(f"An import keeps {min(opened)[1]} open, and workers cannot share that.")
    # Otherwise the first worker to exit would remove a temporary folder that others still use.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    return imported


@contextlib.contextmanager
def recorded(is_wanted: bool) -> Iterator[list[str]]:
    """The installed modules that the block imports, in the order in which each was begun."""
    names: list[str] = []
    finder = SimpleNamespace(find_spec=lambda name, *_, **__: names.append(name))
    if is_wanted:
        sys.meta_path.insert(0, finder)
    try:
        yield names
    finally:
        sys.meta_path[:] = [each for each in sys.meta_path if each is not finder]
    files = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names}
    names[:] = [name for name, file in files.items() if is_installed(file)]


def hides_any(preloaded: frozenset[str], folders: list[Path]) -> bool:
    """Whether a model has a module of its own, such as statistics.py, with a preloaded name."""
    for folder in filter(Path.is_dir, folders if preloaded else ()):
        for entry in os.listdir(folder):
            name, _, ending = entry.partition(".")
            if name in preloaded and (
                ending == "py" or ending.endswith("so") or (folder / entry / "__init__.py").exists()
            ):
                return True
    return False


def wants_defaults(settings: Settings) -> bool:
    return _NO_DEFAULTS not in map(str.lower, settings.preload)


def _unshareable_files() -> set[tuple[str, str]]:
    """Open files and sockets that forks cannot share. Devices and append-only logs are safe."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            target = os.readlink(f"/proc/self/fd/{number}")
            is_log = fcntl.fcntl(int(number), fcntl.F_GETFL) & os.O_APPEND
            if not (is_log or target.startswith("/dev/")):
                found.add((number, target))
    return found


def is_installed(file: object) -> bool:
    return "/site-packages/" in str(file)


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))
