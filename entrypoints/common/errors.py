"""The one error that these programs report without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A mistake in the data, the settings or a request. The message names cause and fix."""


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put the name of the file at fault in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the job with the message alone, which becomes its failure reason."""
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {error}")
