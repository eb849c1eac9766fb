"""What answers one request: a container and its models, or several containers in series."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sagedock import events
from sagedock.platform.endpoints.capture import Capture
from sagedock.platform.endpoints.connection import Connection, Models
from sagedock.platform.endpoints.errors import PlatformError
from sagedock.platform.endpoints.multi_model import MultiModel
from sagedock.platform.endpoints.spec import VariantSpec


class Deployment:
    """A variant's models and the count of their requests, on the endpoint's event loop."""

    def __init__(
        self,
        variant: VariantSpec,
        connection: Connection,
        models: Models,
        capture: Capture | None,
        note_error: Callable[[PlatformError], None],
    ) -> None:
        self.variant, self.connection, self.models = variant, connection, models
        self.capture, self.note_error = capture, note_error
        self.is_store = isinstance(models, MultiModel)
        self.in_flight = 0
        self._listeners = variant.containers[0].listeners
        self._answered = asyncio.Event()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Count one request as in flight, and send what it reports to the variant's log."""
        self.in_flight += 1
        try:
            with events.listening(*self._listeners):
                yield
        except PlatformError as error:
            self.note_error(error)
            raise
        finally:
            self.in_flight -= 1
            self._answered.set()

    async def drain(self) -> None:
        """Wait until no request is in flight."""
        while self.in_flight:
            self._answered.clear()
            await self._answered.wait()
