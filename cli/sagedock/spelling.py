"""Spells options, commands and lists in messages. An option reads as its caller would write it."""

import shlex
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import PurePath

Speller = Callable[[str, object], str]


def _as_argument(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


speller = ContextVar[Speller]("speller", default=_as_argument)


def option(name: str, value: object = None) -> str:
    """`name` is the argument's, as in the Python API."""
    return speller.get()(name, value)


def as_flag(name: str, value: object = None) -> str:
    return f"--{name.replace('_', '-')}" + ("" if value is None or value is True else f" {value}")


def command(*words: object, **options: object) -> str:
    """A command to suggest. Paths are quoted for the shell. Options that are None are left out."""
    quoted = (shlex.quote(str(each)) if isinstance(each, PurePath) else str(each) for each in words)
    flags = (as_flag(name, value) for name, value in options.items() if value is not None)
    return " ".join(["sagedock", *quoted, *flags])


def some_of(names: list[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
