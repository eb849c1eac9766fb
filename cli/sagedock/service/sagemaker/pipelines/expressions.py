"""The expressions and conditions of a pipeline's definition."""

import json
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from sagedock.platform.transforms.jsonpath import NoMatch, compile_path
from sagedock.storage.s3 import Storage
from sagedock_contract.errors import UserError
from sagedock_contract.text import decode

Lookup = Callable[[str], Any]
"""Gives the value of a reference such as Parameters.Rate."""

_LARGEST_PROPERTY_FILE = 5 * 2**20
_LONGEST_JSON_PATH = 512
_SLICE = re.compile(r"\[[-\d\s]*:[-\d\s]*\]")
_PART = re.compile(r"""\.?(?:([^.\[\]]+)|\[(\d{1,9})\]|\['([^']*)'\]|\["([^"]*)"\])""")
_NAME_KEYS = ("OutputName", "InputName", "ChannelName", "MetricName", "Name")
_COMPARISONS = {
    "Equals": operator.eq,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
}
CONDITIONS = (*_COMPARISONS, "In", "Not", "Or")


def references(value: Any) -> Iterator[str]:
    if is_call(value, "Get"):
        yield value["Get"]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from references(each)


def evaluate(value: Any, lookup: Lookup, storage: Storage) -> Any:
    if isinstance(value, list):
        return [evaluate(each, lookup, storage) for each in value]
    if not isinstance(value, dict):
        return value
    if is_call(value, "Get"):
        return lookup(value["Get"])
    known = {key: evaluate(each, lookup, storage) for key, each in value.items()}
    if is_call(value, "Std:Join"):
        return known["Std:Join"]["On"].join(map(as_text, known["Std:Join"]["Values"]))
    if is_call(value, "Std:JsonGet"):
        source = known["Std:JsonGet"]
        address = source.get("PropertyFile") or source["S3Uri"]
        try:
            content = json.loads(decode(storage.read(address, _LARGEST_PROPERTY_FILE)))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{address} is not JSON: {error}. Write it with json.dump.") from None
        try:
            return compile_json_path(source["Path"])(content)
        except NoMatch as error:
            raise UserError(f"{source['Path']} is not in {address}, which {error}.") from None
    return known


def compile_json_path(path: str) -> Callable[[Any], Any]:
    """JsonGet's path: names, indexes and wildcards, and then length() if it is wanted."""
    steps = path.removesuffix(".length()")
    rooted = steps if steps.startswith("$") else f"${'' if steps.startswith('[') else '.'}{steps}"
    # A transform's slice includes its end, and JsonGet's would not.
    if not _SLICE.search(steps) and not steps.endswith("()"):
        with suppress(UserError):
            select = compile_path(rooted, _LONGEST_JSON_PATH)
            return select if steps == path else lambda value: _length(select(value))
    raise UserError(
        f"JsonGet cannot follow {path[:200]!r} here. Write a path such as metrics.auc, runs[-1] "
        "or runs.length(), with no filter, slice or other function."
    )


def _length(value: Any) -> int:
    if not isinstance(value, list | dict):
        raise NoMatch("has no list there")
    return len(value)


def conditions_in(conditions: list[Any]) -> Iterator[Any]:
    """These conditions, and those inside them."""
    for each in conditions:
        yield each
        inner = filter(None, (each.get("Condition"), each.get("Expression")))
        yield from conditions_in([*inner, *each.get("Conditions", [])])


def holds(condition: Any) -> bool:
    """Whether a condition is true. Its values must have been evaluated."""
    kind = condition["Type"]
    if kind == "Or":
        return any(map(holds, condition["Conditions"]))
    if kind == "Not":
        return not holds(condition.get("Condition") or condition["Expression"])
    if kind == "In":
        return _single(condition["QueryValue"]) in condition["Values"]
    left, right = _single(condition["LeftValue"]), _single(condition["RightValue"])
    if isinstance(left, str) != isinstance(right, str):
        raise UserError(f"Cannot compare {left!r} with {right!r}. Give two values of one type.")
    return bool(_COMPARISONS[kind](left, right))


def _single(value: Any) -> str | int | float:
    if not isinstance(value, str | int | float):
        raise UserError(
            f"A condition cannot compare {as_text(value):.200}. "
            "Give it a path that ends at one number, text or Boolean."
        )
    return value


def split(path: str) -> list[str | int]:
    """Split a path: A.B[0]['c'] gives A, B, 0 and c."""
    parts: list[str | int] = []
    position = 0
    while position < len(path):
        if not (match := _PART.match(path, position)):
            raise UserError(f"{path[:200]!r} is not a path. Write one such as metrics.auc[0].")
        parts.append(int(match[2]) if match[2] else match[match.lastindex or 0])
        position = match.end()
    return parts


def follow(value: Any, path: str, owner: str) -> Any:
    """A step's property. Within a list, a name picks the item that has it."""
    for part in split(path):
        if isinstance(value, list) and isinstance(part, str):
            items = (each for each in value if isinstance(each, dict))
            value = {str(each[key]): each for each in items for key in _NAME_KEYS if key in each}
        elif isinstance(value, list):
            value = dict(enumerate(value))
        if not isinstance(value, dict) or part not in value:
            present = ", ".join(map(str, list(value)[:30])) if isinstance(value, dict) else ""
            raise UserError(
                f"{owner} has no {path}. In place of {part} it has: {present or 'nothing'}."
            )
        value = value[part]
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def is_call(value: Any, function: str) -> bool:
    return isinstance(value, dict) and value.keys() == {function}
