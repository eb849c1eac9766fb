"""Checks requests against botocore's model of the API, and cuts answers down to it."""

import difflib
import functools
import math
import re
import sys
from dataclasses import dataclass
from typing import Any

import botocore.session
import regex

from sagedock.service.errors import invalid, unsupported
from sagedock.service.protocol import rules

Shape = Any

_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "boolean": (bool,),
    **dict.fromkeys(("integer", "long"), (int,)),
    **dict.fromkeys(("float", "double", "timestamp"), (int, float)),
}
_LARGEST_NUMBER = 2**63 - 1
_CHOICES_SHOWN = 10
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")


@functools.cache
def model_of(service: str) -> Any:
    return botocore.session.Session().get_service_model(service)


@dataclass(frozen=True)
class Unresolved:
    """Stands in a step's arguments for an expression that has no value yet."""

    name: str
    kind: type | None = None
    """The type that its value will have, if that is known."""


class ShapeReader:
    """Reads one request. With `casts`, it takes text for a number, as pipelines do."""

    def __init__(self, *, casts: bool = False) -> None:
        self._casts, self._unresolved = casts, 0
        self.unused: list[str] = []
        """The members that were given, and that have no effect here."""

    def read(self, value: Any, shape: Shape, path: str = "", is_used: bool = True) -> Any:
        kind = shape.type_name
        if isinstance(value, Unresolved):
            _check_reference(value, kind, path)
            self._unresolved += 1
            return value
        value = _cast(value, kind) if self._casts else value
        if type(value) not in _TYPES.get(kind, (type(value),)):
            raise _violation(path, f"be of type {kind}")
        _check_bounds(value, shape, path)
        if kind == "structure":
            return self._structure(value, shape, path, is_used)
        if kind == "list":
            return [
                self.read(v, shape.member, f"{path}[{n}]", is_used) for n, v in enumerate(value)
            ]
        if kind == "map":
            return {
                self.read(key, shape.key, path): self.read(each, shape.value, f"{path}.{key}")
                for key, each in value.items()
            }
        if kind == "string":
            _check_text(value, shape, path)
        return value

    def _structure(self, given: Any, shape: Shape, path: str, is_used: bool) -> dict[str, Any]:
        prefix = f"{path}." if path else ""
        used = rules.members("used").get(shape.name, [])
        refused = rules.members("refused").get(shape.name, [])
        for name in shape.required_members:
            if given.get(name) is None:
                raise _violation(prefix + name, "not be null")
        kept, is_used, unresolved = {}, is_used and used != ["*"], self._unresolved
        for name, value in given.items():
            if is_used and value and name in refused:
                raise unsupported(prefix + name)
            if is_used and value and name not in used:
                self.unused.append(re.sub(r"\[\d+\]", "", prefix + name[:100]))
            # One that the model lacks comes from a newer client.
            if name in shape.members and value is not None:
                member = shape.members[name]
                kept[name] = self.read(value, member, prefix + name, is_used and name in used)
        if self._unresolved == unresolved:  # otherwise its rules wait until the step starts
            rules.check(shape.name, kept)
        return kept


def project(value: Any, shape: Shape) -> Any:
    """Cut a value down to the members that the shape has."""
    if shape.type_name == "list":
        return [project(each, shape.member) for each in value]
    if shape.type_name != "structure":
        return value
    known = shape.members
    return {k: project(v, known[k]) for k, v in value.items() if k in known and v is not None}


def _cast(value: Any, kind: str) -> Any:
    try:
        if kind in ("integer", "long") and isinstance(value, str):
            return int(value)
        if kind in ("float", "double") and isinstance(value, str):
            return float(value)
    except ValueError:
        pass
    return value


def _check_reference(reference: Unresolved, kind: str, path: str) -> None:
    if kind == "string" and reference.kind not in (str, None):
        raise invalid(
            f"Cannot assign property reference [{reference.name[:200]}] to argument of type "
            f"[String]. In {path}, convert it with the SDK's to_string()."
        )
    if kind in ("list", "map", "structure") and reference.kind:
        raise invalid(
            f"{path} must be a {kind}, and [{reference.name[:200]}] is one value. "
            f"Put it inside a {kind}."
        )


def _check_bounds(value: Any, shape: Shape, path: str) -> None:
    is_number = type(value) in (int, float)
    if not is_number and not isinstance(value, str | list | dict):
        return
    amount, what = (value, "a value") if is_number else (len(value), "a length")
    largest = sys.float_info.max if shape.type_name in ("float", "double") else _LARGEST_NUMBER
    least = shape.metadata.get("min", -largest if is_number else 0)
    most = shape.metadata.get("max", largest if is_number else math.inf)
    if not least <= amount <= most:
        limit = f"at most {most}" if amount > most else f"at least {least}"
        raise _violation(path, f"have {what} of {limit}")


def _check_text(text: str, shape: Shape, path: str) -> None:
    if _UNPASSABLE.search(text):
        raise _violation(path, "hold no NUL and no broken character")
    if shape.enum and text not in shape.enum:
        nearest = difflib.get_close_matches(text[:100], shape.enum, _CHOICES_SHOWN, cutoff=0)
        is_cut = len(nearest) < len(shape.enum)
        choices = ", ".join(nearest) + ", ..." * is_cut
        advice = ". If AWS added it lately, upgrade sagedock's botocore" * is_cut
        raise _violation(path, f"be one of {choices}, not {text[:100]!r}{advice}")
    pattern = _compiled(shape.metadata.get("pattern", ""))
    if pattern and not pattern.fullmatch(text):
        raise _violation(path, f"match {pattern.pattern}, which {text[:100]!r} does not")


@functools.cache
def _compiled(pattern: str) -> regex.Pattern[str] | None:
    """Compile a pattern in Java's syntax. None for the few with ranges of UTF-16 pairs."""
    try:
        return regex.compile(pattern, regex.DOTALL) if pattern else None
    except regex.error:
        return None


def _violation(path: str, rule: str) -> Exception:
    return invalid(f"1 validation error detected: {path or 'The request'} must {rule}.")
