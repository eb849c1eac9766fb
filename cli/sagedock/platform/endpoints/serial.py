"""An inference pipeline: each container's answer is the next one's request."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp

from sagedock.containers import quotas
from sagedock.containers.client import TARGET_MODEL
from sagedock.platform.endpoints.connection import Invocation, Models, read_up_to, require_success
from sagedock.platform.endpoints.errors import ModelError
from sagedock.platform.endpoints.multi_model import MultiModel


class Serial:
    def __init__(self, containers: Sequence[Models], largest: int = quotas.PAYLOAD_BYTES) -> None:
        """`largest` limits, in bytes, what one container passes to the next."""
        self._containers, self._largest = containers, largest
        self._stores = [each for each in containers if isinstance(each, MultiModel)]

    @property
    def loaded(self) -> list[str]:
        return [name for each in self._containers for name in each.loaded]

    @property
    def loading(self) -> list[str]:
        return [name for each in self._containers for name in each.loading]

    @asynccontextmanager
    async def invoke(self, invocation: Invocation) -> AsyncIterator[aiohttp.ClientResponse]:
        for number, container in enumerate(self._containers, 1):
            is_last = number == len(self._containers)
            withheld = [] if is_last else ["Accept"]
            withheld += [TARGET_MODEL] if self._stores and container not in self._stores else []
            headers = {k: v for k, v in invocation.headers.items() if k not in withheld}
            try:
                async with container.invoke(replace(invocation, headers=headers)) as response:
                    await require_success(response)
                    if is_last:
                        yield response
                    else:
                        invocation = await self._passed_on(invocation, response)
            except ModelError as error:
                cause = (error.original_status, error.original_message, f"container-{number}")
                raise ModelError(*cause) from error.__cause__

    async def close(self) -> None:
        for each in self._containers:
            await each.close()

    async def _passed_on(self, asked: Invocation, response: aiohttp.ClientResponse) -> Invocation:
        body = await read_up_to(response.content, self._largest)
        if len(body) > self._largest:
            raise ModelError(0, f"The answer is larger than {self._largest:,} bytes.")
        headers = {k: v for k, v in asked.headers.items() if k != "Content-Length"}
        headers["Content-Type"] = response.headers.get("Content-Type", response.content_type)
        return replace(asked, body=body, headers=headers)
