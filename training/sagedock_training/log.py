"""Our own few lines, on stderr, with the values of secrets taken out."""

import re
from collections.abc import Mapping

from sagedock_training.streams import STDERR

_SECRET_WORDS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private|license)_?key"
    r"|(token|key|auth|_pwd|pass)(?![a-z])"
)
# Hiding a shorter value would blank out ordinary words and numbers.
_SHORTEST_SECRET = 6
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")
_secrets: set[str] = set()


def hide_secrets_among(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_WORDS.search(name.lower().replace("-", "_")):
            _secrets.update({value, repr(value)[1:-1], *_long_lines(value)})


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "****")
    return _URL_CREDENTIALS.sub("****@", text)


def info(text: str) -> None:
    quote(f"sagedock: {' '.join(redact(text).splitlines())}")


def warn(text: str) -> None:
    info(f"warning: {text}")


def quote(text: str) -> None:
    """Show another program's words."""
    STDERR.write_line(redact(text).encode(errors="replace"))


def _long_lines(value: str) -> list[str]:
    return [line for line in value.splitlines() if len(line) >= _SHORTEST_SECRET]
