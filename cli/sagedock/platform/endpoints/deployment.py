"""A container and its models, as the router sees them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from sagedock import events
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.connection import Connection, Models
from sagedock.platform.endpoints.errors import ServiceUnavailable
from sagedock.platform.endpoints.multi_model import MultiModel


class Deployment:
    """Runs on the router's event loop, and reports to the listeners that it was created under."""

    def __init__(
        self,
        name: str | None,
        connection: Connection,
        models: Models,
        queue: AsyncQueue,
        *,
        variant: str = "AllTraffic",
        host_name: str | None = None,
    ) -> None:
        """It has a host name if callers choose among the containers of its variant."""
        self.variant, self.host_name = variant, host_name
        self.name, self.connection, self.models, self.queue = name, connection, models, queue
        self.is_store = isinstance(models, MultiModel)
        self._listeners = events.listeners()
        self.in_flight = 0
        self._draining, self._answered = False, asyncio.Event()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Holds one request."""
        if self._draining:
            raise ServiceUnavailable("The endpoint is stopping.")
        self.in_flight += 1
        try:
            with events.listening(*self._listeners):
                yield
        finally:
            self.in_flight -= 1
            self._answered.set()

    async def drain(self) -> None:
        """Take no more requests, and wait for the answers to those that were taken."""
        self._draining = True
        while self.in_flight:
            self._answered.clear()
            await self._answered.wait()
        await self.queue.drain()

    async def close(self) -> None:
        """Fail the requests that are still in progress, so that each caller gets a reply."""
        try:
            await self.queue.close()
        finally:
            await self.connection.close()
            await self.models.close()
