"""All that a module's call may depend on besides its arguments, and whether any of it has changed.

Every attribute is watched, since no exporter says which of them it has baked into a graph.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import logging
import operator
import os
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from sagedock_serving.optimization import purity
from sagedock_serving.optimization.modules import has_foreign_forward, is_users
from sagedock_serving.optimization.purity import Origin
from sagedock_serving.optimization.stored import CannotOptimize, Trace

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_SHOWN = (
    *(*PLAIN, enum.Enum, PurePath, np.generic, np.dtype, range, slice, type(...), re.Pattern),
    *(torch.layout, torch.memory_format, torch.finfo, torch.iinfo, np.ufunc),
)
_HOLDERS = (types.MethodType, functools.partial, property, staticmethod, classmethod)
# The classes written in C whose contents are all visited, or that have none that can change.
_UNDERSTOOD = {
    *(*_SHOWN, *_HOLDERS, object, types.SimpleNamespace),
    *(dict, OrderedDict, defaultdict, list, tuple, deque, bytearray, set, frozenset),
    *(types.MemberDescriptorType, types.MethodDescriptorType, type(np.sum)),
    *(type(vars(namedtuple("Row", "field"))["field"]), torch.jit.ScriptFunction),
}
# With these, code reads attributes that it does not name.
_REFLECTION = {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter"}
# With this hash, which differs in each process, transformers notes edits to a generation config.
_PER_PROCESS = ("_original_object_hash",)
_HEAP_TYPE = 1 << 9
_SOURCE_PLACE = re.compile(r"(?m) # .*:\d+:\d+$")


class Snapshot:
    """A module's attributes at any depth, and what the user's functions in a trace can reach.

    Each object that those functions read must be understood, down to its last member.
    """

    def __init__(self, module: Any, folder: Path, trace: Trace | None) -> None:
        """Text that names the model's `folder` counts as the same wherever that is.

        Without a trace, any object might be read, and none of the user's code is accepted.
        """
        self.tensors: list[Any] = []
        self._is_traced, self._trace = trace is not None, trace or Trace()
        self._reads_all = not (self._is_traced and _REFLECTION.isdisjoint(self._trace.names))
        self._unfound = set(self._trace.functions)
        self._seen: dict[tuple[int, bool], tuple[int, object]] = {}
        self._namespaces: set[object] = set()
        self._words: list[str] = [torch.__version__]
        self._empty: list[Collection[Any]] = []
        self._filled: list[Collection[Any]] = []
        self._variables: list[Callable[[], object]] = []
        self._scripted: list[Callable[[], object]] = []
        self._visit(module)
        self._visit_patches(torch.nn.functional)
        if self._unfound:
            raise CannotOptimize(
                f"it reaches {min(self._unfound)} in a way that cannot be followed"
            )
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
        return chain(chain.from_iterable(self._filled), [read() for read in self._variables])

    def _current_scripted_values(self) -> list[object]:
        return [_comparable(read()) for read in self._scripted]

    def _watch(self, *views: Collection[Any]) -> None:
        if views[0]:
            self._filled += views
        else:
            self._empty.append(views[0])

    def _visit(self, value: Any, is_read: bool = False) -> None:
        kind = type(value)
        is_tensor = issubclass(kind, torch.Tensor | np.ndarray)
        # Once as read and once as not, at most.
        key = id(value), (is_read or self._reads_all) and not is_tensor
        if issubclass(kind, _SHOWN):
            self._words.append(repr(value))
            # Such as an enum with methods of its own.
            if self._trace.functions and _is_unvetted(kind):
                self._visit_contents_once(value, key)
        elif kind in (tuple, torch.Size):
            self._visit_all(kind, value, is_read)
        else:
            self._visit_contents_once(value, key)

    def _visit_contents_once(self, value: Any, key: tuple[int, bool]) -> None:
        if key in self._seen:
            self._words.append(f"again {self._seen[key][0]}")
            return
        self._seen[key] = len(self._seen), value
        kind, is_read = type(value), key[1]
        if issubclass(kind, torch.Tensor | np.ndarray):
            self.tensors.append(value)
            attributes = getattr(value, "__dict__", {})
            self._visit_variables(attributes, self._trace.names & attributes.keys())
        elif issubclass(kind, type):
            self._visit_class(value, is_read)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(value, is_read)
        elif issubclass(kind, types.BuiltinFunctionType):
            self._visit_builtin(value, is_read)
        elif issubclass(kind, logging.Logger):
            self._words.append("")
        elif issubclass(kind, torch.jit.ScriptModule):
            self._visit_script(value)
        elif issubclass(kind, torch.ScriptObject):
            raise CannotOptimize("it holds compiled objects, such as quantized weights")
        else:
            self._visit_object(value, kind, is_read)

    def _visit_all(self, kind: type, members: Collection[Any], is_read: bool) -> None:
        self._words.append(f"{kind.__qualname__} of {len(members)}")
        for member in members:
            self._visit(member, is_read)

    def _visit_attributes(self, kind: type, pairs: list[tuple[str, Any]], is_read: bool) -> None:
        self._words.append(f"{kind.__qualname__} of {len(pairs)}")
        for pair in pairs:
            self._visit(pair, is_read or pair[0] in self._trace.names)

    def _visit_variable(self, name: str, read: Callable[[], object], is_read: bool = True) -> None:
        self._variables.append(read)
        self._visit((name, read()), is_read)

    def _visit_variables(self, scope: Mapping[str, Any], names: Iterable[str]) -> None:
        for name in sorted(names):
            self._visit_variable(name, functools.partial(scope.get, name))

    def _visit_object(self, value: Any, kind: type, is_read: bool) -> None:
        if is_read and not _is_understood(kind):
            raise purity.refusal(f"an object of the class {purity.name_of(kind)}")
        self._visit(kind)
        if issubclass(kind, dict):
            self._watch(value.keys(), value.values())
            self._visit_all(dict, list(value.items()), is_read)
        elif issubclass(kind, list | tuple | deque | bytearray | set | frozenset):
            self._watch(value)
            is_set = issubclass(kind, set | frozenset)
            self._visit_all(list, sorted(value, key=repr) if is_set else value, is_read)
        for name, slot in _slots(kind):
            self._visit_variable(name, functools.partial(_read, slot.__get__, value), is_read)
        # A TypeVar has the offset and no dictionary.
        if kind.__dictoffset__ and kind.__module__ != "collections" and hasattr(value, "__dict__"):
            attributes = vars(value)
            # An attribute that is renamed also moves, so the values alone show it.
            self._watch(attributes.values())
            ours = ("forward", "__getstate__") if issubclass(kind, torch.nn.Module) else ()
            if ours:
                _require_plain_calls(value)
            skipped = _PER_PROCESS if kind.__module__.startswith("transformers.") else ()
            pairs = [pair for pair in attributes.items() if pair[0] not in (*ours, *skipped)]
            # A trace shows what the user's own objects read, but not what a library's do.
            self._visit_attributes(kind, pairs, is_read and not (ours or _is_unvetted(kind)))

    def _visit_class(self, kind: type, is_read: bool) -> None:
        self._words.append(kind.__qualname__)
        for base in kind.__mro__:
            if _is_unvetted(base) and not _is_written_in_c(base):
                self._require_trace()
                members = vars(base)
                self._watch(members.keys(), members.values())
                self._visit_attributes(base, [p for p in members.items() if _matters(*p)], False)
            elif is_read and self._is_traced and _is_written_in_c(base):
                # To call such a class leaves no mark in a trace.
                if not purity.is_pure(name := purity.name_of(base)):
                    raise purity.refusal(name)
            elif issubclass(base, torch.nn.Module):
                file = _globals_of(base.__module__).get("__file__", "")
                package = sys.modules.get(base.__module__.partition(".")[0])
                self._words += [_file_digest(file), str(getattr(package, "__version__", ""))]
                self._visit_patches(base)
                self._visit_patches(sys.modules.get(base.__module__, base))

    def _visit_patches(self, namespace: object) -> None:
        """The functions that the model's scripts have put into a library's class or module."""
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            self._watch(vars(namespace).values())
            for name, member in list(vars(namespace).items()):
                scope = member.__globals__ if type(member) is types.FunctionType else {}
                if is_users(scope.get("__file__")):
                    self._visit((name, member))

    def _visit_builtin(self, function: Any, is_read: bool) -> None:
        self._words.append(function.__name__)
        if is_read and not purity.is_pure(name := purity.name_of(function)):
            raise purity.refusal(name)
        if not function.__module__:
            self._visit(function.__self__, is_read)

    def _visit_module(self, module: types.ModuleType, is_read: bool) -> None:
        scope, name = vars(module), purity.name_of(module)
        self._words.append(name)
        names = self._trace.names
        if purity.origin_of(scope) is Origin.USER:
            self._require_trace()
            self._watch(scope.keys())
            if self._reads_all:
                names = frozenset(each for each in scope if not each.startswith("__"))
        elif is_read and not purity.is_pure(name):
            raise purity.refusal(name)
        if is_read:
            self._visit_variables(scope, names & scope.keys())

    def _visit_function(self, function: Any) -> None:
        self._visit((function.__qualname__, getattr(function, "__wrapped__", None)))
        if not _is_unvetted(function):
            return
        self._require_trace()
        scope = function.__globals__
        if purity.key_of(function.__code__, scope) not in self._trace.functions:
            return
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            self._visit_variable(name, functools.partial(getattr, function, name))
        for cell in function.__closure__ or ():
            self._visit_variable("", functools.partial(_read, getattr, cell, "cell_contents"))
        codes = list(_with_inner_code(function.__code__))
        self._unfound -= {purity.key_of(code, scope) for code in codes}
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
        self._visit_variables(scope, names)
        self._visit_variables(function.__builtins__, names & function.__builtins__.keys())
        if imports := {step.argval for step in steps if step.opname == "IMPORT_NAME"}:
            # The function's own package too, in case an import is relative.
            imports.add(scope.get("__package__") or "")
            self._visit_variables(sys.modules, {name.partition(".")[0] for name in imports})

    def _require_trace(self) -> None:
        if not self._is_traced:
            raise CannotOptimize(
                "what its own code reads was not recorded. Run sagedock optimize again"
            )

    def _visit_script(self, module: Any) -> None:
        """Visit TorchScript's attributes and code, which it keeps outside Python."""
        _require_plain_calls(module)
        # These names are private, and stay until torch can list a script's attributes and methods.
        self._watch(module._forward_hooks)
        self._watch(module._forward_pre_hooks)
        for name, value in torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]:
            if not isinstance(value, torch._C.ScriptModule):
                *parents, last = name.split(".")
                owner = functools.reduce(torch._C.ScriptModule.getattr, parents, module._c)
                self._scripted.append(functools.partial(owner.getattr, last))
                self._visit((name, value), True)
        if module._c._has_method("forward"):
            graph = module._c._get_method("forward").inlined_graph
            self._words.append(_SOURCE_PLACE.sub("", str(graph)))
            for node in graph.findAllNodes("prim::Constant"):
                if node.hasAttribute("value") and node.kindOf("value") == "t":
                    self._visit(node.t("value"))


def _globals_of(module: str) -> Mapping[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {"__name__": module})


def _is_unvetted(definition: Any) -> bool:
    """Whether a class or a function is the user's, or that of a package not known to be pure."""
    is_class = isinstance(definition, type)
    scope = _globals_of(definition.__module__) if is_class else definition.__globals__
    return purity.origin_of(scope) is Origin.USER


@functools.cache
def _is_written_in_c(kind: type) -> bool:
    # A method that is written in C knows its class.
    methods = (*purity.C_METHODS, types.WrapperDescriptorType)
    return not kind.__flags__ & _HEAP_TYPE or any(
        isinstance(member, methods)
        and kind in (getattr(member, "__objclass__", None), getattr(member, "__self__", None))
        for member in vars(kind).values()
    )


def _is_understood(kind: type) -> bool:
    """Whether all the state of its instances can be seen from Python."""
    return all(base in _UNDERSTOOD or not _is_written_in_c(base) for base in kind.__mro__)


def _require_plain_calls(module: Any) -> None:
    # Private, until a module can list its hooks.
    if module._forward_hooks or module._forward_pre_hooks:
        raise CannotOptimize("it has forward hooks")
    if has_foreign_forward(module):
        raise CannotOptimize("a forward method in it has been replaced or compiled")


def _comparable(value: Any) -> object:
    """A form to compare: TorchScript gives a new list or number each time, but the same tensor."""
    if isinstance(value, torch.Tensor):
        return id(value)
    if isinstance(value, list | tuple | dict):
        return list(map(_comparable, value.items() if isinstance(value, dict) else value))
    return value


def _matters(name: str, member: object) -> bool:
    """Whether a class's member counts. Python adds some special names only on first use."""
    is_function = isinstance(member, (types.FunctionType, *_HOLDERS))
    return is_function or not (name.startswith("__") or name == "_abc_impl")


def _read(read: Callable[..., object], *arguments: object) -> object:
    with contextlib.suppress(AttributeError, ValueError):  # it was never assigned
        return read(*arguments)
    return None


@functools.cache
def _slots(kind: type) -> list[tuple[str, Any]]:
    """A class's slots, with the parts of methods, partial functions and properties."""
    return [
        (name, slot)
        for base in kind.__mro__
        if base in (*_HOLDERS, defaultdict) or "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and not name.endswith("offset__")
    ]


def _with_inner_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner_code(constant)


@functools.cache
def _file_digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else ""
