"""Observes imports: which modules they load, and which environment variables they read."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from sagedock_serving.worker import vetted


@dataclass
class ImportRecord:
    modules: list[str] = field(default_factory=list)
    """Those of the known packages, in the order in which each was begun."""
    reads: dict[str, set[str]] = field(default_factory=dict)
    """For each known package, the variables that it read, or that its dependencies did."""
    changed_at: dict[str, int] = field(default_factory=dict)
    """Every top-level module that was loaded, with the time of its file's last change."""

    @contextlib.contextmanager
    def recording(self, known: Collection[str]) -> Iterator[None]:
        """Add what the block imports, with the details of the `known` packages."""
        begun: list[str] = []
        finder = SimpleNamespace(find_spec=lambda name, *_, **__: begun.append(name))
        environment: Any = type(os.environ)
        look_up = environment.__getitem__

        def look_up_and_note(mapping: object, name: Any) -> Any:
            for package in callers(known):
                self.reads.setdefault(package, set()).add(os.fsdecode(name))
            return look_up(mapping, name)

        sys.meta_path.insert(0, finder)
        # Patched until reading a variable raises an audit event.
        environment.__getitem__ = look_up_and_note
        try:
            yield
        finally:
            environment.__getitem__ = look_up
            sys.meta_path[:] = [each for each in sys.meta_path if each is not finder]
        for name in filter(sys.modules.__contains__, dict.fromkeys(begun)):
            if (package := name.partition(".")[0]) in known:
                self.modules.append(name)
                self.reads.setdefault(package, set())
            if name == package:
                self.changed_at[name] = changed_at(name)

    def readers(self, variable: str) -> set[str]:
        """The known packages whose import may depend on it. One that is not vetted may on any."""
        return {
            package
            for package, names in self.reads.items()
            if variable in names or variable.startswith(vetted.PREFIXES.get(package, ""))
        }


def callers(packages: Collection[str]) -> set[str]:
    """Those of the packages that have code on the current stack."""
    frames = traceback.walk_stack(inspect.currentframe())
    names = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames)
    return {name for name in names if name in packages}


def file_of(module: str) -> str:
    """A loaded module's file, or "". It wakes no lazy module, as asking for an attribute could."""
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")


def changed_at(module: str) -> int:
    try:
        return os.stat(file_of(module)).st_mtime_ns
    except OSError:
        return 0
