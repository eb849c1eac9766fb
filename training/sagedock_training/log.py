"""Our own few lines, on stderr, with the values of secrets taken out."""

import re
from collections.abc import Mapping

from sagedock_training.streams import STDERR

_SECRET_WORDS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(auth|_pwd|pass)(?![a-z])"
    r"|(api|access|private|licen[cs]e|crypt(ion|o)?|sign(ing)?|master|ssh|hmac|jwt|app)_?key|^key$"
)
# These also name what is no secret: a column, as in label_key=target, or a tokenizer's marker.
_KEY = re.compile(r"key(?![a-z])")
_COLUMN = re.compile(
    r"(^|_)(label|target|sort|id|index|input|output|feature|text|image|column|field|group|join"
    r"|partition|primary|metric|monitor|loss|split|prompt|caption|class|time|date)s?_key$"
)
_PLAIN_WORDS = re.compile(
    r"[A-Za-z][a-z]{0,14}([_./ ][a-z]{1,15}|[_ ]?[A-Z][a-z]{1,14}){0,5}(_\d{1,3})?"
)
_TOKEN = re.compile(r"token(?![a-z])")
_MARKER = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|placeholder)_token$"
)
# Hiding a shorter value would blank out ordinary words and numbers.
_SHORTEST_SECRET = 6
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")
# Each secret, and the name that it was given under.
_secrets: dict[str, str] = {}


def hide_secrets_among(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if len(value) >= _SHORTEST_SECRET and _is_secret(name.lower().replace("-", "_"), value):
            _secrets.update(dict.fromkeys([value, repr(value)[1:-1], *_long_lines(value)], name))


def redact(text: str) -> str:
    """The name takes the secret's place, so that a cause which quotes it can still be read."""
    if _secrets:
        longest_first = "|".join(map(re.escape, sorted(_secrets, key=len, reverse=True)))
        text = re.sub(longest_first, lambda found: f"****({_secrets[found[0]]})", text)
    return _URL_CREDENTIALS.sub("****@", text)


def info(text: str) -> None:
    quote(f"sagedock: {' '.join(redact(text).splitlines())}")


def warn(text: str) -> None:
    info(f"warning: {text}")


def quote(text: str) -> None:
    """Show another program's words."""
    STDERR.write_line(redact(text).encode(errors="replace"))


def _is_secret(name: str, value: str) -> bool:
    return bool(
        _SECRET_WORDS.search(name)
        or (_KEY.search(name) and not (_COLUMN.search(name) and _PLAIN_WORDS.fullmatch(value)))
        or (_TOKEN.search(name) and not _MARKER.search(name))
    )


def _long_lines(value: str) -> list[str]:
    return [line for line in value.splitlines() if len(line) >= _SHORTEST_SECRET]
