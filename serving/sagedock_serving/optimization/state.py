"""All that a module's call may depend on besides its arguments, and whether any of it has changed.

An exported graph has its module's attributes baked in, and no exporter says which. So all count.
"""

import ctypes
import dis
import enum
import functools
import hashlib
import logging
import operator
import os
import re
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from sagedock_serving.optimization.modules import has_foreign_forward, is_users
from sagedock_serving.optimization.stored import Unproven

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_SHOWN = (*PLAIN, enum.Enum, PurePath, np.generic, np.dtype, range, slice)
_WHOLLY_PROBED_BYTES = 4096
_PROBES, _PROBE_BYTES = 4, 64
_SOURCE_PLACE = re.compile(r"(?m) # .*:\d+:\d+$")
_version = operator.attrgetter("_version")


class Snapshot:
    """A module's attributes at any depth, with the globals and classes of the user's code in it."""

    def __init__(self, module: Any, folder: Path) -> None:
        """Text that names the model's `folder` counts as the same wherever that is."""
        self.tensors: list[Any] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._words: list[str] = [torch.__version__]
        self._empty: list[Collection[Any]] = []
        self._filled: list[Collection[Any]] = []
        self._variables: list[Callable[[], object]] = []
        self._scripted: list[Callable[[], object]] = []
        self._visit(module)
        self._sizes = list(map(len, self._filled))
        self._members = list(self._current_members())
        self._scripted_values = self._current_scripted_values()
        text = "\n".join(self._words)
        for spelling in sorted({str(folder), os.path.realpath(folder)}, key=len, reverse=True):
            text = text.replace(spelling, "<model>")
        self.digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def is_current(self) -> bool:
        """Whether each of those is still the same object. It runs on every call."""
        return (
            not any(self._empty)
            and list(map(len, self._filled)) == self._sizes
            and all(map(operator.is_, self._current_members(), self._members))
            and self._current_scripted_values() == self._scripted_values
        )

    def _current_members(self) -> Iterator[object]:
        return chain(chain.from_iterable(self._filled), map(operator.call, self._variables))

    def _current_scripted_values(self) -> list[object]:
        return [_comparable(read()) for read in self._scripted]

    def _watch(self, *views: Collection[Any]) -> None:
        if views[0]:
            self._filled += views
        else:
            self._empty.append(views[0])

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, _SHOWN):
            self._words.append(repr(value))
        elif kind in (tuple, torch.Size):
            self._visit_all(kind, value)
        elif id(value) in self._seen:
            self._words.append(f"again {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_contents(value, kind)

    def _visit_all(self, kind: type, members: Collection[Any]) -> None:
        self._words.append(f"{kind.__qualname__} of {len(members)}")
        for member in members:
            self._visit(member)

    def _visit_contents(self, value: Any, kind: type) -> None:
        if issubclass(kind, torch.Tensor | np.ndarray):
            self.tensors.append(value)
        elif issubclass(kind, type):
            self._visit_class(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.ModuleType and _is_users_module(value):
            scope = vars(value)
            self._watch(scope.keys())
            self._visit_globals(scope, {name for name in scope if not name.startswith("__")})
        elif issubclass(kind, threading.local | ContextVar):
            raise Unproven(f"it uses a {kind.__name__}, whose value may differ for each request")
        elif issubclass(kind, types.ModuleType | types.BuiltinFunctionType | logging.Logger):
            self._words.append(getattr(value, "__name__", ""))
        elif issubclass(kind, torch.jit.ScriptModule):
            self._visit_script(value)
        elif issubclass(kind, torch.ScriptObject):
            raise Unproven("it holds compiled objects, such as quantized weights")
        else:
            self._visit_object(value, kind)

    def _visit_object(self, value: Any, kind: type) -> None:
        self._visit(kind)
        if issubclass(kind, dict):
            self._watch(value.keys(), value.values())
            self._visit_all(dict, list(value.items()))
        elif issubclass(kind, list | tuple | deque | bytearray | set | frozenset):
            self._watch(value)
            is_set = issubclass(kind, set | frozenset)
            self._visit_all(list, sorted(value, key=repr) if is_set else value)
        # Slots, and the parts of methods, partial functions and properties.
        for name, slot in _slots(kind):
            self._visit_variable(name, functools.partial(_read, slot.__get__, value))
        if kind.__dictoffset__ and kind.__module__ != "collections":
            attributes = vars(value)
            # An attribute that is renamed also moves, so the values alone show it.
            self._watch(attributes.values())
            ours = ("forward", "__getstate__") if issubclass(kind, torch.nn.Module) else ()
            if ours:
                _require_plain_calls(value)
            self._visit_all(kind, [pair for pair in attributes.items() if pair[0] not in ours])

    def _visit_variable(self, name: str, read: Callable[[], object]) -> None:
        self._variables.append(read)
        self._visit((name, read()))

    def _visit_class(self, kind: type) -> None:
        self._words.append(kind.__qualname__)
        for base in kind.__mro__:
            file = getattr(sys.modules.get(base.__module__), "__file__", None)
            if is_users(file):
                members = vars(base)
                self._watch(members.keys(), members.values())
                self._visit_all(base, [pair for pair in members.items() if _matters(*pair)])
            elif file and issubclass(base, torch.nn.Module):
                package = sys.modules.get(base.__module__.partition(".")[0])
                self._words += [_file_digest(file), str(getattr(package, "__version__", ""))]

    def _visit_function(self, function: Any) -> None:
        self._visit((function.__qualname__, getattr(function, "__wrapped__", None)))
        if not is_users(function.__code__.co_filename):
            return
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            self._visit_variable(name, functools.partial(getattr, function, name))
        for cell in function.__closure__ or ():
            self._visit_variable("", functools.partial(_read, getattr, cell, "cell_contents"))
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
        self._visit_globals(function.__globals__, names)
        for name in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
            self._visit(sys.modules.get(name))

    def _visit_globals(self, scope: Mapping[str, Any], names: set[str]) -> None:
        for name in sorted(names & scope.keys()):
            self._visit_variable(name, functools.partial(scope.get, name))

    def _visit_script(self, module: Any) -> None:
        """TorchScript keeps its attributes and its code outside Python."""
        _require_plain_calls(module)
        self._watch(module._forward_hooks)
        self._watch(module._forward_pre_hooks)
        for name, value in torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]:
            if not isinstance(value, torch._C.ScriptModule):
                *parents, last = name.split(".")
                owner = functools.reduce(torch._C.ScriptModule.getattr, parents, module._c)
                self._scripted.append(functools.partial(owner.getattr, last))
                self._visit((name, value))
        if module._c._has_method("forward"):
            graph = module._c._get_method("forward").inlined_graph
            self._words.append(_SOURCE_PLACE.sub("", str(graph)))
            for node in graph.findAllNodes("prim::Constant"):
                if node.hasAttribute("value") and node.kindOf("value") == "t":
                    self._visit(node.t("value"))


class Weights:
    """A snapshot's tensors and arrays."""

    def __init__(self, tensors: list[Any]) -> None:
        self.sources = tensors
        self.tensors = list(map(_as_tensor, tensors))
        self._marks = self._current_marks()
        # Keeps the memory that the probes point into alive.
        self._storages = [tensor.untyped_storage() for tensor in self.tensors]
        # A write through `.data` or NumPy leaves no mark, so some of the bytes are compared too.
        self._probes = [probe for tensor in self.tensors for probe in _probes(tensor)]
        self._probed = b"".join(self._probes)

    @functools.cached_property
    def digests(self) -> list[str]:
        return list(map(digest_of, self.tensors))

    @property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def is_current(self) -> bool:
        return self._current_marks() == self._marks and b"".join(self._probes) == self._probed

    def _current_marks(self) -> list[int]:
        return [*map(_version, self.tensors), *map(torch.Tensor.data_ptr, self.tensors)]


def digest_of(tensor: Any) -> str:
    dense = tensor.detach().contiguous()
    digest = hashlib.sha256(f"{dense.dtype} {tuple(dense.shape)}".encode())
    digest.update(_memory(dense.data_ptr(), dense.nbytes))
    return digest.hexdigest()


def _as_tensor(value: Any) -> Any:
    tensor = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
    if not tensor.is_cpu:
        raise Unproven("its weights are not on the CPU")
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    if not is_plain or tensor.layout != torch.strided:
        raise Unproven("it has sparse, quantized or other special weights")
    if tensor.is_inference():
        raise Unproven("its weights were made in inference mode, where changes leave no trace")
    return tensor


def _probes(tensor: Any) -> list[Any]:
    if not tensor.numel():
        return []
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start, length = tensor.data_ptr(), (last + 1) * tensor.element_size()
    if length <= _WHOLLY_PROBED_BYTES:
        return [_memory(start, length)]
    offsets = ((length - _PROBE_BYTES) * number // (_PROBES - 1) for number in range(_PROBES))
    return [_memory(start + offset, _PROBE_BYTES) for offset in offsets]


def _memory(address: int, length: int) -> memoryview:
    """Not `Tensor.numpy`, after which a tensor can never be resized."""
    return memoryview((ctypes.c_char * length).from_address(address))


def _is_users_module(module: types.ModuleType) -> bool:
    """A folder with no __init__.py has only a path."""
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return any(map(is_users, places))


def _require_plain_calls(module: Any) -> None:
    if module._forward_hooks or module._forward_pre_hooks:
        raise Unproven("it has forward hooks")
    if has_foreign_forward(module):
        raise Unproven("a forward method in it has been replaced or compiled")


def _comparable(value: Any) -> object:
    """TorchScript hands out a new list or number each time, but the same tensor."""
    if isinstance(value, torch.Tensor):
        return id(value)
    if isinstance(value, list | tuple | dict):
        return list(map(_comparable, value.items() if isinstance(value, dict) else value))
    return value


def _matters(name: str, member: object) -> bool:
    """Python adds some special names to a class only when they are first used."""
    return not name.startswith("__") or (callable(member) and name != "__init__")


def _read(read: Callable[..., object], *arguments: object) -> object:
    try:
        return read(*arguments)
    except (AttributeError, ValueError):  # it was never assigned
        return None


@functools.cache
def _slots(kind: type) -> list[tuple[str, Any]]:
    holders = (types.MethodType, functools.partial, property, staticmethod, classmethod)
    return [
        (name, slot)
        for base in kind.__mro__
        if base in holders or "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and not name.endswith("offset__")
    ]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


@functools.cache
def _file_digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else ""
