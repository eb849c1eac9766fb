"""Observes imports: which modules they load, and which environment variables they read."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from types import FrameType, SimpleNamespace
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
    origins: dict[str, str] = field(default_factory=dict)
    """Every top-level module that was looked for, with its file. Empty for one that was absent."""
    folders: dict[str, int] = field(default_factory=dict)
    """The import path, with the time of each folder's last change."""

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

        self.folders = {folder: _modified(folder) for folder in sys.path} | self.folders
        sys.meta_path.insert(0, finder)
        # Patched until reading a variable raises an audit event.
        environment.__getitem__ = look_up_and_note
        try:
            yield
        finally:
            environment.__getitem__ = look_up
            sys.meta_path[:] = [each for each in sys.meta_path if each is not finder]
        self.origins |= {name: _origin(name) for name in {*begun} if "." not in name}
        for name in filter(sys.modules.__contains__, dict.fromkeys(begun)):
            if (package := name.partition(".")[0]) in known:
                self.modules.append(name)
                self.reads.setdefault(package, set())
            if name == package:
                self.changed_at[name] = changed_at(name)

    def readers(self, variable: str) -> set[str]:
        """The known packages whose import may depend on it. One that is not vetted may on any."""
        unseen = "" if variable in vetted.READ_BY_PYTHON else variable
        return {
            package
            for package, names in self.reads.items()
            if variable in names or unseen.startswith(vetted.PREFIXES.get(package, ""))
        }

    def is_outdated(self, module: str) -> bool:
        """Whether an import would now find something else under this top-level name."""
        before = self.changed_at.get(module)
        if before and before != changed_at(module):
            return True
        return module in self.origins and _origin(module) not in ("", self.origins[module])

    def newcomers(self) -> Iterator[str]:
        """The names in folders that have since changed, or joined the import path."""
        for folder in sys.path:
            if self.folders.get(folder) != _modified(folder):
                with contextlib.suppress(OSError):
                    yield from (entry.partition(".")[0] for entry in os.listdir(folder or "."))


def callers(packages: Collection[str]) -> set[str]:
    """Those of the packages that have code on the current stack."""
    frames = traceback.walk_stack(inspect.currentframe())
    return {name for frame, _ in frames if (name := package_of(frame)) in packages}


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def file_of(module: str) -> str:
    """A loaded module's file, or "". It wakes no lazy module, as asking for an attribute could."""
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")


def changed_at(module: str) -> int:
    return _modified(file_of(module))


def _origin(module: str) -> str:
    spec = PathFinder.find_spec(module)
    return (spec and spec.origin) or ""


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
