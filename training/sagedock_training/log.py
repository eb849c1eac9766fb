"""Our own few lines, on stderr, with the values of secrets taken out."""

import re
from collections.abc import Mapping

from sagedock_contract.secrets import is_secret, without_credentials
from sagedock_training.streams import STDERR

# Hiding a shorter value would blank out ordinary words and numbers.
_SHORTEST_SECRET = 6
# Each secret, and the name that it was given under.
_secrets: dict[str, str] = {}


def hide_secrets_among(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if len(value) >= _SHORTEST_SECRET and is_secret(name, value):
            _secrets.update(dict.fromkeys([value, repr(value)[1:-1], *_long_lines(value)], name))


def redact(text: str) -> str:
    """Replace each secret with its name, so that a cause which quotes it can still be read."""
    if _secrets:
        longest_first = "|".join(map(re.escape, sorted(_secrets, key=len, reverse=True)))
        text = re.sub(longest_first, lambda found: f"****({_secrets[found[0]]})", text)
    return without_credentials(text)


def info(text: str) -> None:
    quote(f"sagedock: {' '.join(redact(text).splitlines())}")


def warn(text: str) -> None:
    info(f"warning: {text}")


def quote(text: str) -> None:
    """Show another program's words."""
    STDERR.write_line(redact(text).encode(errors="replace"))


def _long_lines(value: str) -> list[str]:
    return [line for line in value.splitlines() if len(line) >= _SHORTEST_SECRET]
