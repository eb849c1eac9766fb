"""What AWS demands beyond botocore's model, and what the service does with each member.

Each TOML file here covers one area, and names structures as botocore's model does. It may hold:

- `[used]`: the members that have their effect. Any other is stored, and reported as having none.
  "*" marks a structure that only describes something, so that storing it is all there is to do.
- `[refused]`: the members without which the result would be wrong.
- `[[rule]]`: a request that AWS refuses, with the fields of `Rule`.
"""

import functools
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jmespath

from sagedock.service.errors import ServiceError

_QUOTED_LENGTH = 200


@dataclass(frozen=True)
class RequestRule:
    of: str
    """A structure, or a name in lower case for facts that an operation gathers and checks."""
    when: str
    """JMESPath that is true of what AWS refuses."""
    message: str
    """The cause and the fix. JMESPath in braces stands for its value."""
    source: str
    code: str = "ValidationException"


def check(of: str, facts: Mapping[str, Any]) -> None:
    """Raise the error of the first rule that refuses these facts."""
    for rule in by_subject().get(of, ()):
        if jmespath.search(rule.when, facts):
            raise ServiceError(rule.code, _filled(rule.message, facts))


@functools.cache
def by_subject() -> dict[str, list[RequestRule]]:
    found: dict[str, list[RequestRule]] = {}
    for area in _areas():
        for fields in area.get("rule", []):
            found.setdefault(fields["of"], []).append(RequestRule(**fields))
    return found


@functools.cache
def members(table: str) -> dict[str, list[str]]:
    """The members of each structure that are "used", or that are "refused"."""
    tables = [area.get(table, {}) for area in _areas()]
    return {shape: names.split() for each in tables for shape, names in each.items()}


@functools.cache
def _areas() -> list[dict[str, Any]]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda each: each.name)
    return [tomllib.loads(each.read_text()) for each in files if each.name.endswith(".toml")]


def _filled(message: str, facts: Mapping[str, Any]) -> str:
    return re.sub(
        r"\{(.+?)\}", lambda found: str(jmespath.search(found[1], facts))[:_QUOTED_LENGTH], message
    )
