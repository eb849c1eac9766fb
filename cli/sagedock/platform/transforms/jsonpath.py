"""The part of JSONPath that SageMaker's filters take.

JSONPath libraries return a flat list of matches, where a filter must keep a row or an object.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sagedock_contract.errors import UserError

_MAX_LENGTH = 63
_NAME = r"""(?:'[^']*'|"[^"]*")"""
_STEP = re.compile(
    r"(?P<all>\.\*|\.?\[\s*\*\s*\])"
    r"|\.(?P<name>[^\s.\[\]*]+)"
    rf"|\.?\[\s*(?P<names>{_NAME}(?:\s*,\s*{_NAME})*)\s*\]"
    r"|\.?\[\s*(?P<indexes>-?\d+(?:\s*,\s*-?\d+)*)\s*\]"
    r"|\.?\[\s*(?P<start>-?\d+)?\s*:\s*(?P<end>-?\d+)?\s*\]"
)

# A step selects from a value, and passes each selected part through the remaining steps.
_Rest = Callable[[Any], Any]


class NoMatch(Exception):
    """Says what the value lacks."""


def compile_path(path: str, longest: int = _MAX_LENGTH) -> Callable[[Any], Any]:
    steps, position = [], 1
    while match := _STEP.match(path, position):
        steps.append(match)
        position = match.end()
    if not path.startswith("$") or position < len(path) or len(path) > longest:
        raise UserError(
            f"{path!r} is not a filter that SageMaker takes. Write up to {_MAX_LENGTH} characters "
            "such as $[1:], $[0,-1], $.features or $['id','SageMakerOutput']."
        )
    select: _Rest = _itself
    for step in reversed(steps):
        select = _compile_step(step, select)
    return select


def _compile_step(step: re.Match[str], rest: _Rest) -> _Rest:
    if step["all"]:
        return partial(_all, rest)
    if step["name"] or step["names"]:
        quoted = re.findall(_NAME, step["names"] or "")
        return partial(_members, [name[1:-1] for name in quoted] or [step["name"]], rest)
    if step["indexes"]:
        return partial(_items, list(map(int, step["indexes"].split(","))), rest)
    # AWS's guide says that a slice includes its end.
    stop = int(step["end"] or -1) + 1
    return partial(_slice, slice(int(step["start"] or 0), stop or None), rest)


def _itself(value: Any) -> Any:
    return value


def _all(rest: _Rest, value: Any) -> Any:
    return list(map(rest, value.values() if isinstance(value, dict) else _as_list(value)))


def _members(names: list[str], rest: _Rest, value: Any) -> Any:
    for name in names:
        if not isinstance(value, dict) or name not in value:
            raise NoMatch(f"has no {name!r}")
    return rest(value[names[0]]) if len(names) == 1 else {name: rest(value[name]) for name in names}


def _items(indexes: list[int], rest: _Rest, value: Any) -> Any:
    items = _as_list(value)
    for index in indexes:
        if not -len(items) <= index < len(items):
            raise NoMatch(f"has {len(items)} items, and so no item {index}")
    return rest(items[indexes[0]]) if len(indexes) == 1 else [rest(items[i]) for i in indexes]


def _slice(span: slice, rest: _Rest, value: Any) -> Any:
    if not (items := _as_list(value)[span]):
        raise NoMatch(f"has {len(value)} items, and none in that range")
    return list(map(rest, items))


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise NoMatch("has no list there")
    return value
