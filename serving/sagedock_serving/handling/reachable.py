"""Finds networks inside whatever a handler loaded: a dict, a wrapper, a closure, a pipeline."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")

# These keep a large vocabulary or table of labels from slowing a load.
_MAX_DEPTH = 8
_MAX_OBJECTS = 20_000
_MAX_MEMBERS = 1_000
_OPAQUE = (type, ModuleType, str, bytes, int, float, type(None))


def find(
    root: object, kind: type[_T] | tuple[type[_T], ...], name: str = "model"
) -> Iterator[tuple[str, _T]]:
    """Each instance of `kind` once, nearest first, with a path such as `model['text'].encoder`.

    The same code gives the same paths in every process. The walk does not enter a match, and
    calls none of the objects' own code: no property, `__getattr__` or `__iter__`.
    """
    seen = {id(root): root}
    queue: deque[tuple[str, Any, int]] = deque([(name, root, 0)])
    while queue:
        path, value, depth = queue.popleft()
        if issubclass(type(value), kind):
            yield path, value
        elif depth < _MAX_DEPTH and not issubclass(type(value), _OPAQUE):
            for step, member in list(itertools.islice(_members(value), _MAX_MEMBERS)):
                wanted = issubclass(type(member), kind) or (
                    len(seen) < _MAX_OBJECTS and not issubclass(type(member), _OPAQUE)
                )
                if wanted and id(member) not in seen:
                    seen[id(member)] = member
                    queue.append((path + step, member, depth + 1))


def _members(value: Any) -> Iterator[tuple[str, object]]:
    """The named parts of a value. Sets are left out, as their order differs between processes."""
    kind = type(value)
    for name, member in _attributes(value):
        yield f".{name}", member
    if issubclass(kind, dict):
        for position, (key, member) in enumerate(dict.items(value)):
            yield f"[{key!r}]" if type(key) in (str, int) else f".values()[{position}]", member
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            for position, member in enumerate(sequence.__iter__(value)):
                yield f"[{position}]", member


def _attributes(value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    with contextlib.suppress(AttributeError, TypeError):
        yield from dict.items(object.__getattribute__(value, "__dict__"))
    if kind is FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            # A variable that was never assigned.
            with contextlib.suppress(ValueError):
                yield name, cell.cell_contents
        return
    for base in kind.__mro__:
        if "__slots__" in vars(base) or base in (MethodType, functools.partial):
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType and not name.endswith("offset__"):
                    with contextlib.suppress(AttributeError):
                        yield name, slot.__get__(value)
