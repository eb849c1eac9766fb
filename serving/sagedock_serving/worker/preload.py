"""Modules that a zygote imports so that each of many workers need not."""

import contextlib
import fcntl
import importlib.util
import os
import weakref
from collections.abc import Collection, Iterable
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import describe
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings
from sagedock_serving.worker import vetted

_SETTING = "SAGEDOCK_PRELOAD"


def import_at_start(adapter: Adapter, settings: Settings) -> None:
    """Make the first zygote's imports."""
    named = vetted.named(settings)
    has_usual = settings.multi_model and vetted.wants_defaults(settings)
    for name in (*(adapter.usual_imports if has_usual else ()), *named):
        if not importlib.util.find_spec(name.partition(".")[0]):
            log.info(
                "%s: the image lacks %r, so it is shared once a model brings it", _SETTING, name
            )
            continue
        try:
            _import_all(adapter, [name])
        except UserError as error:
            fix = f"Remove it from {_SETTING}" if name in named else f"Set {_SETTING} to none"
            raise UserError(f"{error} {fix}.") from None


def import_for_models(adapter: Adapter, modules: list[str]) -> None:
    """Make a derived zygote's imports, which may also leave open files and finalizers."""
    before = _unshareable_files()
    _import_all(adapter, modules)
    if opened := _unshareable_files() - before:
        raise UserError(f"An import keeps {min(opened)[1]} open, and workers cannot share that.")
    # Otherwise the first worker to exit would remove a temporary folder that others still use.
    # The registry is private, and stays in use until weakref can list its finalizers.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def hides_any(preloaded: Collection[str], folders: list[Path]) -> bool:
    """Whether a model has a module of its own, such as statistics.py, with a preloaded name."""
    for folder in filter(Path.is_dir, folders if preloaded else ()):
        for entry in os.listdir(folder):
            name, _, ending = entry.partition(".")
            if name in preloaded and (
                ending == "py" or ending.endswith("so") or (folder / entry / "__init__.py").exists()
            ):
                return True
    return False


def _import_all(adapter: Adapter, modules: Iterable[str]) -> None:
    """Import the modules. After a UserError, it is not safe to fork."""
    threads = _thread_count()
    for module in modules:
        try:
            with adapter.preloading():
                importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise UserError(f"Importing {module!r} fails ({describe(error)}).") from None
        if _thread_count() > threads:
            raise UserError(
                f"Importing {module!r} starts threads, which would make forked workers hang."
            )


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


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))
