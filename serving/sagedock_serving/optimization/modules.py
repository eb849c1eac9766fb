"""Finds a handler's modules, and intercepts their calls."""

import functools
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sagedock_serving.handling import reachable

Forward = Callable[..., Any]
_INSTALLED = re.compile("/(site|dist)-packages/")
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


def is_users(file: object) -> bool:
    """Whether a source file is part of the model, and not of Python or an installed package."""
    if not isinstance(file, str) or not file.startswith("/"):
        return False
    return not (_INSTALLED.search(file) or file.startswith(_NOT_THE_USERS))


def find_all(handler: object) -> dict[str, Any]:
    """By path: those in what the handler loaded, or in its scripts' globals, and their parts."""
    roots = list(reachable.find(getattr(handler, "model", None), torch.nn.Module))
    for name, script in sorted(sys.modules.items()):
        if type(script) is type(sys) and is_users(vars(script).get("__file__")):
            roots += reachable.find(vars(script), torch.nn.Module, name)
    seen: set[Any] = set()
    return dict(part for path, root in roots for part in root.named_modules(seen, path))


class Interceptor:
    """Takes the place of one instance's `forward`, which handlers also call directly."""

    def __init__(self, module: Any, function: Callable[[Forward, Any, Any], Any]) -> None:
        """The function gets the module's own `forward`, the arguments and the keywords."""
        # Libraries choose what to pass by the signature.
        self.__wrapped__: Forward = module.forward
        functools.update_wrapper(self, module.forward, updated=())
        self._module, self._function = module, function
        self.is_on = True
        self.insert()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self.is_on:
            return self.__wrapped__(*arguments, **keywords)
        return self._function(self.__wrapped__, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        """Pass on the wrapped method's attributes, among which TorchScript looks for a graph."""
        return getattr(vars(self).get("__wrapped__"), name)

    def insert(self) -> None:
        vars(self._module).update(forward=self, __getstate__=self._state_for_copies)

    def remove(self) -> None:
        del vars(self._module)["forward"], vars(self._module)["__getstate__"]

    def _state_for_copies(self) -> Any:
        """The module's state without us, so that no copy or pickle leads back here."""
        self.remove()
        try:
            state = self._module.__getstate__()
            return dict(state) if state is vars(self._module) else state
        finally:
            self.insert()


def has_foreign_forward(module: Any) -> bool:
    """Whether `forward` is replaced, as by torch.compile. TorchScript merely caches it there."""
    own = vars(module).get("forward")
    is_replaced = own is not None and not isinstance(own, Interceptor | torch.ScriptMethod)
    # Private, until torch can say whether `module.compile()` has been called.
    return is_replaced or getattr(module, "_compiled_call_impl", None) is not None
