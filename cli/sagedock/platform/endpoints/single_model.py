"""An endpoint's one model, which may be restarted when its files change."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from sagedock.containers.server import ServingContainer
from sagedock.platform.artifacts import Artifact
from sagedock.platform.endpoints.errors import (
    ModelNotReadyException,
    ServiceUnavailable,
    ValidationError,
)
from sagedock.platform.endpoints.headers import TARGET_MODEL
from sagedock.platform.endpoints.link import Call, Link
from sagedock.platform.endpoints.stamps import Stamp, stamp
from sagedock_contract.errors import UserError

_WATCH_SECONDS = 0.5


class SingleModel:
    def __init__(self, link: Link) -> None:
        self._link = link

    @asynccontextmanager
    async def invoke(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        if TARGET_MODEL in call.headers:
            raise ValidationError(
                "This endpoint serves one model, so it takes no target model. "
                "Leave that out, or serve a store."
            )
        async with self._link.send("/invocations", call) as response:
            yield response

    async def close(self) -> None:
        """It has no work of its own to end."""


class ReloadingModel(SingleModel):
    """Each request looks for changes too, so none is answered by code older than itself."""

    def __init__(
        self,
        link: Link,
        container: ServingContainer,
        artifact: Artifact,
        scratch: Path,
        served: Stamp,
        report: Callable[[str], None],
    ) -> None:
        super().__init__(link)
        self._container, self._artifact, self._scratch = container, artifact, scratch
        self._served, self._report = served, report
        self._failure: str | None = None
        self._restart: asyncio.Task[None] | None = None
        self._watcher = asyncio.create_task(self._watch())

    @asynccontextmanager
    async def invoke(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with asyncio.timeout(call.ready_seconds):
                await self._refresh()
        except TimeoutError:
            raise ModelNotReadyException("The model is still restarting. Retry shortly.") from None
        if self._failure:
            raise ServiceUnavailable(self._failure)
        async with super().invoke(call) as response:
            yield response

    async def close(self) -> None:
        self._watcher.cancel()
        if self._restart:
            self._container.abandon()
            await self._restart

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._refresh()
            if not self._restart and not self._failure and self._ended():
                self._fail("The container ended. Its log is above.")

    def _ended(self) -> bool:
        return self._container.instance.wait(0) is not None

    async def _refresh(self) -> None:
        while True:
            if self._restart:
                await asyncio.shield(self._restart)
            elif (current := stamp(Path(self._artifact.location))) != self._served:
                self._served = current
                self._restart = asyncio.create_task(self._restart_container())
            else:
                return

    async def _restart_container(self) -> None:
        self._report(f"{self._artifact.location} changed: restarting the model")
        try:
            await asyncio.to_thread(self._replace)
        except (UserError, OSError) as error:
            self._fail(str(error))
        else:
            self._failure = None
            self._report("The model is ready again")
        finally:
            self._restart = None

    def _replace(self) -> None:
        self._container.stop()
        if self._artifact.packed:
            shutil.rmtree(self._artifact.folder(self._scratch), ignore_errors=True)
            self._artifact.fetch(self._scratch)
        self._container.start()

    def _fail(self, cause: str) -> None:
        self._failure = f"{cause} The model will start again when its files next change."
        self._report(self._failure)
