"""What containers keep on the host from one run to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from sagedock.containers.runner import Launch


@contextmanager
def with_caches(launch: Launch, image: str, *, in_container: bool) -> Iterator[Launch]:
    """The launch with the caches added, if it asks for them. This lasts as long as its instance."""
    yield launch
