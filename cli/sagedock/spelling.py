"""Names an option in a message as its caller would write it: `max_run=5`, or a command's flag."""

from collections.abc import Callable
from contextvars import ContextVar

Speller = Callable[[str, object], str]


def _as_argument(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


speller = ContextVar[Speller]("speller", default=_as_argument)


def option(name: str, value: object = None) -> str:
    """`name` is the argument's, as in the Python API."""
    return speller.get()(name, value)


def as_flag(name: str, value: object = None) -> str:
    return f"--{name.replace('_', '-')}" + ("" if value in (None, True) else f" {value}")


def command(*words: object, **options: object) -> str:
    """A command to suggest. Options that are None are left out."""
    flags = (as_flag(name, value) for name, value in options.items() if value is not None)
    return " ".join(["sagedock", *map(str, words), *flags])
