"""Typed environment variables. One that is unset or blank takes its default."""

import math
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from sagedock_contract.errors import UserError

Number = TypeVar("Number", int, float)

_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}


def read_int(name: str, default: int, *, minimum: int = 0, maximum: float = math.inf) -> int:
    return _read_number(name, default, int, "a whole number", minimum, maximum)


def read_float(
    name: str, default: float, *, minimum: float = 0, maximum: float = math.inf
) -> float:
    return _read_number(name, default, float, "a number", minimum, maximum)


def read_bool(name: str, default: bool) -> bool:
    text = _text(name)
    if not text:
        return default
    if text.lower() not in _BOOLEANS:
        raise _invalid(name, "true or false")
    return _BOOLEANS[text.lower()]


def read_choice(name: str, default: str, choices: Sequence[str]) -> str:
    text = _text(name).lower() or default
    if text not in choices:
        raise _invalid(name, f"one of {', '.join(choices)}")
    return text


def _read_number(
    name: str,
    default: Number,
    parse: Callable[[str], Number],
    kind: str,
    minimum: float,
    maximum: float,
) -> Number:
    text = _text(name)
    if not text:
        return default
    span = f"from {minimum} to {maximum}" if maximum < math.inf else f"of at least {minimum}"
    try:
        value = parse(text)
    except ValueError:
        raise _invalid(name, f"{kind} {span}") from None
    if not minimum <= value <= maximum or value == math.inf:
        raise _invalid(name, f"{kind} {span}")
    return value


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _invalid(name: str, expected: str) -> UserError:
    return UserError(f"{name} is {_text(name)!r}. Set it to {expected}.")
