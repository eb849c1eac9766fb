"""The kinds of value that a rule's parameters take. Each parser raises on any other text."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _number(text: str) -> float:
    if math.isnan(value := float(text)):
        raise ValueError
    return value


def _percentage(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) <= 100:
        raise ValueError
    return value


def _whole(text: str, least: int = 0) -> int:
    if (value := int(text)) < least:
        raise ValueError
    return value


def _names(text: str) -> tuple[str, ...]:
    if not (names := tuple(filter(None, map(str.strip, text.split(","))))):
        raise ValueError
    return names


def _patterns(text: str) -> tuple[str, ...]:
    patterns = _names(text)
    for pattern in patterns:
        re.compile(pattern)
        if pattern.count("{") != pattern.count("}"):  # `x{1,2}`, cut at its comma
            raise ValueError
    return patterns


@dataclass(frozen=True)
class ParameterKind:
    description: str
    parse: Callable[[str], Any]


NUMBER = ParameterKind("a number", _number)
PERCENT = ParameterKind("a percentage from 0 to 100", _percentage)
WHOLE = ParameterKind("a whole number", _whole)
COUNT = ParameterKind("a whole number from 1", lambda text: _whole(text, 1))
TWO_OR_MORE = ParameterKind("a whole number from 2", lambda text: _whole(text, 2))
FLAG = ParameterKind("true or false", lambda text: {"true": True, "false": False}[text.lower()])
NAMES = ParameterKind("names separated by commas", _names)
PATTERNS = ParameterKind(
    "regular expressions separated by commas, with no comma inside one", _patterns
)
MODE = ParameterKind(
    "TRAIN, EVAL or GLOBAL",
    lambda text: {"train": "TRAIN", "eval": "EVAL", "global": "GLOBAL"}[text.lower()],
)
