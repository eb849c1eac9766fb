"""Results that come in pieces: a generator, or any other iterator."""

from collections.abc import Generator, Iterator
from typing import Any

_NOTHING = object()


def started(result: Any) -> Any:
    """The result, with a stream run up to its first piece.

    Until then the hook that made it can still refuse the request, or set the status and headers.
    """
    if not isinstance(result, Iterator):
        return result
    stream = _replay(result, next(result, _NOTHING))
    next(stream)
    return stream


def close(stream: Iterator[Any]) -> None:
    getattr(stream, "close", lambda: None)()


def _replay(stream: Iterator[Any], first: Any) -> Generator[Any, None, None]:
    try:
        # Pausing here lets `close` reach the stream even if no piece is ever read.
        yield
        if first is not _NOTHING:
            yield first
            yield from stream
    finally:
        close(stream)
