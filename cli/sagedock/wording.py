"""Formats options and suggested commands for messages."""

import shlex
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import PurePath


def _as_argument(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


option_formatter = ContextVar[Callable[[str, object], str]]("formatter", default=_as_argument)


def option(name: str, value: object = None) -> str:
    """An option as its caller would write it, given its name in the Python API."""
    return option_formatter.get()(name, value)


def as_flag(name: str, value: object = None) -> str:
    return f"--{name.replace('_', '-')}" + ("" if value is None or value is True else f" {value}")


def command(*words: object, **options: object) -> str:
    """A command to suggest. Paths are quoted for the shell. Options that are None are left out."""
    quoted = (shlex.quote(str(each)) if isinstance(each, PurePath) else str(each) for each in words)
    flags = (as_flag(name, value) for name, value in options.items() if value is not None)
    return " ".join(["sagedock", *quoted, *flags])
