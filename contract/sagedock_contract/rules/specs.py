"""Reads a rule as a user names it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_contract.rules.catalog import RULES

MAX_SPEC_LENGTH = 4096


@dataclass(frozen=True)
class RuleSpec:
    name: str
    """A built-in rule's name in snake case, or the user's class."""
    parameters: Mapping[str, Any]
    """Typed and completed with defaults for a built-in rule; as written for the user's own."""
    file: Path | None = None


def parse_rule(text: str) -> RuleSpec:
    """Read `NAME[:key=value,...]` or `path.py:Class[:key=value,...]`."""
    if len(text) > MAX_SPEC_LENGTH:
        raise UserError(f"A rule cannot be longer than {MAX_SPEC_LENGTH} characters. Shorten it.")
    text = text.strip()
    if own := re.fullmatch(r"([^:]+\.py) *: *([^\W\d]\w*) *(?::(.*))?", text, re.DOTALL):
        return RuleSpec(own[2], _split_parameters(own[2], own[3] or ""), Path(own[1]).expanduser())

    typed_name, _, rest = text.partition(":")
    name = _built_in_name(typed_name)
    known = RULES[name][1]
    parameters = {key: default for key, (_, default) in known.items()}
    for key, value in _split_parameters(name, rest, _snake_case).items():
        if key not in known:
            raise UserError(f"{name} has no parameter {key!r}. Choose from {', '.join(known)}.")
        kind = known[key][0]
        try:
            parameters[key] = kind.parse(value)
        except (ValueError, KeyError, re.error, RecursionError, OverflowError):
            problem = f"{name}'s {key} cannot be {value!r}."
            raise UserError(f"{problem} Give {kind.description}.") from None
    limits = {parameters.get("min_threshold"), parameters.get("max_threshold")}
    if name == "tensor_variance" and limits == {None}:
        raise UserError(f"{name} has no default limits. Give min_threshold or max_threshold.")
    return RuleSpec(name, parameters)


def _snake_case(key: str) -> str:
    return key.lower().replace("-", "_")


def _built_in_name(text: str) -> str:
    letters = re.sub(r"[-_\s]", "", text).lower()
    for name in RULES:
        if name.replace("_", "") == letters:
            return name
    raise UserError(
        f"There is no rule {text!r}. Choose from {', '.join(RULES)}, "
        "or name your own as path.py:Class."
    )


def _split_parameters(rule: str, text: str, spell: Callable[[str], str] = str) -> dict[str, str]:
    """A comma ends a value only before `key=`, since values may be lists."""
    parameters: dict[str, str] = {}
    for item in filter(str.strip, re.split(r",(?=\s*[\w-]+\s*=)", text.strip(" ,"))):
        key, separator, value = (part.strip() for part in item.partition("="))
        if not key or not separator:
            raise UserError(f"{item!r} is not a parameter of {rule}. Write key=value.")
        if spell(key) in parameters:
            raise UserError(f"{rule} is given {key!r} twice. Remove one.")
        parameters[spell(key)] = value
    return parameters
