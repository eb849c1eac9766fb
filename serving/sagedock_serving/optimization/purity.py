"""Which code a module's call may run, and a record of the code that one call did run.

Only what is listed here is known to compute from its arguments alone. Anything else, such as a
clock, a file or a random generator, would leave one moment's value in the exported graph.
"""

import enum
import gc
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from sagedock_serving.optimization.modules import is_users
from sagedock_serving.optimization.stored import CannotOptimize, Trace

C_METHODS = (types.MethodDescriptorType, types.ClassMethodDescriptorType, types.BuiltinMethodType)
_LIBRARIES = {
    *("torch", "torchvision", "torchaudio", "numpy", "einops", "timm", "transformers"),
    *("sentence_transformers", "huggingface_hub", "kernels", "typing_extensions"),
    "sagedock_serving",
}
_PURE = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg"),
    *("dataclasses", "enum", "functools", "itertools", "math", "numbers", "operator", "re"),
    *("sre", "string", "types", "typing", "collections_abc"),
}
# These only report, or load code. What they call in turn has no bearing on a result.
_ASIDE = ("logging", "warnings", "importlib._bootstrap")
# Libraries keep their books with these. A snapshot sees whether the user's code names them.
_PLUMBING = {"builtins", "sys", "thread", "contextvars", "weakref"}
# The parts of the packages above that do reach outside.
_IMPURE = (
    *("numpy.random.", "numpy.fromfile.", "numpy.datetime64.", "torch.from_file."),
    *("torch.Generator.", "torch.initial_seed.", "torch.get_num_threads."),
    *(f"builtins.{name}." for name in ("eval", "exec", "globals", "input", "__import__")),
    *("builtins.id.", "builtins.hash."),
)


class Origin(enum.Enum):
    PYTHON = enum.auto()
    LIBRARY = enum.auto()
    """A package that is trusted to keep no state of its own that affects a result."""
    USER = enum.auto()
    """The model's scripts, and every other package."""


def origin_of(scope: Mapping[str, Any]) -> Origin:
    """Whose code a module with these globals is."""
    package = str(scope.get("__name__")).partition(".")[0]
    if package != "sagedock_serving" and is_users(scope.get("__file__")):
        return Origin.USER
    if package in sys.stdlib_module_names or package.startswith("namedtuple_"):
        return Origin.PYTHON
    return Origin.LIBRARY if package in _LIBRARIES else Origin.USER


def key_of(code: types.CodeType, scope: Mapping[str, Any]) -> str:
    """A function's name in a trace."""
    return f"{scope.get('__name__')}.{code.co_name}:{code.co_firstlineno}"


def name_of(value: Any) -> str:
    """The full name of a module, a class, or a function that is written in C."""
    if isinstance(value, types.ModuleType):
        return str(vars(value).get("__name__"))
    if value.__module__:
        return f"{value.__module__}.{value.__name__}".replace("._C.", ".")
    owner = value.__self__
    bases = owner.__mro__ if isinstance(owner, type) else ()
    for base in (*bases, *type(owner).__mro__):
        if isinstance(vars(base).get(value.__name__), C_METHODS):
            return f"{name_of(base)}.{value.__name__}"
    return f"{name_of(type(owner))}.{value.__name__}"


def is_pure(name: str) -> bool:
    """Whether the user's code may use the thing with this full name."""
    package = _package(name)
    is_listed = package in _PURE or package in _LIBRARIES or package in _ASIDE
    return is_listed and not f"{name}.".startswith(_IMPURE)


def refusal(name: str) -> CannotOptimize:
    return CannotOptimize(f"it uses {name}, which may give something else each time")


def observe(function: Callable[[], Any]) -> tuple[Any, Trace]:
    """The function's result, and the user's code that it ran. Raises if it ran any impure code."""
    observer, previous, was_collecting = _Observer(), sys.getprofile(), gc.isenabled()
    gc.disable()  # a finalizer would seem to be part of the call
    sys.setprofile(observer)
    try:
        result = function()
    finally:
        sys.setprofile(previous)
        if was_collecting:
            gc.enable()
    if observer.impure:
        raise refusal(observer.impure[0])
    return result, Trace(frozenset(observer.functions), frozenset(observer.names))


class _Observer:
    """A profile function. It raises nothing, since the code that it watches might catch that."""

    def __init__(self) -> None:
        self.functions: set[str] = set()
        self.names: set[str] = set()
        self.impure: list[str] = []
        self._aside: types.FrameType | None = None

    def __call__(self, frame: types.FrameType, event: str, callee: Any) -> None:
        if self._aside:
            if event == "return" and frame is self._aside:
                self._aside = None
        elif event == "call":
            self._enter(frame)
        elif event == "c_call":
            name = name_of(callee)
            if not (_package(name) in _PLUMBING or is_pure(name)):
                self.impure.append(name)

    def _enter(self, frame: types.FrameType) -> None:
        scope, code = frame.f_globals, frame.f_code
        origin, module = origin_of(scope), str(scope.get("__name__"))
        if origin is Origin.USER:
            self.functions.add(key_of(code, scope))
            self.names.update(part for name in code.co_names for part in name.split("."))
        elif module.startswith(_ASIDE):
            self._aside = frame
        elif not is_pure(module) and _is_for_user(frame):
            self.impure.append(f"{module}.{code.co_name}")


def _is_for_user(frame: types.FrameType | None) -> bool:
    """Whether this is the user's code, or Python's that the user's code has called."""
    while frame and (origin := origin_of(frame.f_globals)) is Origin.PYTHON:
        frame = frame.f_back
    return not frame or origin is Origin.USER


def _package(name: str) -> str:
    """A module's package, without the underscore of a module's half in C."""
    return name.partition(".")[0].lstrip("_")
