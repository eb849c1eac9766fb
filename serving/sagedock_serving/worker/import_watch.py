"""Notices when an import that was made ahead of a handler would have gone otherwise in its turn.

That is when the handler first sets a variable that the import read, or installs or puts on
`sys.path` a module that it looked for. The model then starts over in an interpreter of its own.
"""

import builtins
import contextlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn

from sagedock_serving import threadpool
from sagedock_serving.worker.environment import Variables
from sagedock_serving.worker.import_record import ImportRecord, changed_at, package_of

StartOver = Callable[[str, Variables], NoReturn]
"""Takes the reason, and the variables under which to import the framework."""


class ImportWatch:
    def __init__(
        self,
        framework: ImportRecord,
        preloaded: ImportRecord,
        known: Collection[str],
        applied: Variables | None,
        start_over: StartOver,
    ) -> None:
        """In a model's own interpreter, `applied` is what its framework was imported under."""
        self.changed: Variables = {}
        """What the handler has set. What a known package sets, it would set in any interpreter."""
        self.is_loading = True
        self._framework, self._preloaded, self._known = framework, preloaded, known
        self._applied = applied
        self._start_over = start_over
        self._imported: set[str] = set()
        self._pid = os.getpid()
        self._environment: dict[str, str] = {}
        self._installed = tuple(f"{folder}/" for folder in sys.path)
        self._import, self._import_module = builtins.__import__, importlib.import_module

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Surrounds the handler's load. Variables stay watched after it, which costs nothing."""
        self._environment = dict(os.environ)
        # Every change to os.environ, under whatever name, ends in one of these two. Their audit
        # events would do if a hook could be removed, but one would slow the model for ever.
        os.putenv = self._noting(os.putenv)
        os.unsetenv = self._noting(os.unsetenv)
        self._watch_imports()
        try:
            yield
        finally:
            self.is_loading = False
            if not self._too_late() and builtins.__import__ == self._checked_import:
                builtins.__import__, importlib.import_module = self._import, self._import_module

    def _noting(self, change: Callable[..., None]) -> Callable[..., None]:
        def change_and_note(name: str | bytes, *value: str | bytes) -> None:
            change(name, *value)
            if os.getpid() == self._pid and self._is_handlers_doing():
                self._note(os.fsdecode(name), os.fsdecode(*value) if value else None)

        return change_and_note

    def _is_handlers_doing(self) -> bool:
        """Whether a change comes from the user's code, even if a known package is running that."""
        is_direct = True
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            package, file = package_of(frame), frame.f_globals.get("__file__")
            if package in ("os", "collections") or file == __file__:
                continue
            if package in self._known or (is_direct and package == "sagedock_serving"):
                return False
            if file and not str(file).startswith(self._installed):
                break
            is_direct = False
        return True

    def _note(self, name: str, value: str | None) -> None:
        # The server sets the number of threads itself, after any import.
        if value == self._environment.get(name) or name in threadpool.variables(1):
            self.changed.pop(name, None)
            return
        self.changed[name] = value
        readers = self._preloaded.readers(name)
        # At once, since a package's later parts may be imported with no statement to see.
        if readers and self.is_loading:
            self._start_over(f"sets {name}, which importing {min(readers)} reads", {})
        if readers or self._too_late():
            self._watch_imports()

    def _watch_imports(self) -> None:
        if builtins.__import__ is self._import:
            # Patched until Python has a hook for importing a module that is already loaded.
            builtins.__import__ = self._checked_import
            importlib.import_module = self._checked_import_module

    def _checked_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not level:
            self._check(name)
        return self._import(name, globals, locals, fromlist, level)

    def _checked_import_module(self, name: str, package: str | None = None) -> Any:
        self._check(name)
        return self._import_module(name, package)

    def _check(self, module: str) -> None:
        package = module.partition(".")[0]
        if package in self._imported or os.getpid() != self._pid:
            return
        too_late = self._too_late()
        for name in self.changed:
            is_framework = name in too_late and package in self._framework.readers(name)
            if is_framework or package in self._preloaded.readers(name):
                variables = {each: self.changed[each] for each in too_late if is_framework}
                self._start_over(f"sets {name} before it imports {package}", variables)
        self._imported.add(package)
        # Only once, since a handler may install the package again each time.
        if self._applied is None and (own := self._replaced(package)):
            self._start_over(f"brings its own {own}", {})

    def _too_late(self) -> list[str]:
        """Changed variables that the framework read, where the handler has yet to import it."""
        return [
            name
            for name in self.changed.keys() - (self._applied or {})
            if (readers := self._framework.readers(name)) and readers.isdisjoint(self._imported)
        ]

    def _replaced(self, package: str) -> str | None:
        """The package, or a module that its import may have looked for, if that has changed."""
        if self._framework.changed_at.get(package, 0) not in (0, changed_at(package)):
            return package
        if package not in self._preloaded.changed_at:
            return None
        others = self._preloaded.newcomers() if package in self._known else ()
        return next(filter(self._preloaded.is_outdated, (package, *others)), None)
