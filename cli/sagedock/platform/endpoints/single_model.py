"""An endpoint's one model, which may be reloaded when its files change."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import watchfiles

from sagedock.cancellation import Cancelled
from sagedock.containers import client, quotas
from sagedock.containers.client import TARGET_MODEL
from sagedock.containers.server import RELOADABLE
from sagedock.events import progress, say, start_thread
from sagedock.platform.endpoints.connection import Connection, Invocation, require_success
from sagedock.platform.endpoints.errors import (
    ModelError,
    ModelNotReadyException,
    ServiceUnavailable,
    ValidationError,
)
from sagedock.platform.model_folder import ModelFolder
from sagedock_contract.errors import UserError

_NAME = "model"
_HEALTH_SECONDS = 0.5


class SingleModel:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.loaded: list[str] = [_NAME]
        self.loading: list[str] = []

    @asynccontextmanager
    async def invoke(self, invocation: Invocation) -> AsyncIterator[aiohttp.ClientResponse]:
        if TARGET_MODEL in invocation.headers:
            raise ValidationError(
                "This endpoint serves one model, so it takes no target model. "
                "Leave that out, or serve a store."
            )
        async with self._connection.send("/invocations", invocation) as response:
            yield response

    async def close(self) -> None:
        """Do nothing, since it has no work of its own."""


class ReloadingModel(SingleModel):
    """Reloads when its files change. A watcher may be late, so each request checks them too."""

    def __init__(self, connection: Connection, folder: ModelFolder) -> None:
        super().__init__(connection)
        self._server, self._folder = connection.server, folder
        self._mounted = _inode(folder.path)
        self._failure: str | None = None
        self._callers = 0
        self._asked, self._next_check = asyncio.Event(), asyncio.Event()
        self._in_thread: asyncio.Future[None] | None = None
        self._closing = threading.Event()
        loop = asyncio.get_running_loop()
        self._watchers = [
            _watch(path, lambda: loop.call_soon_threadsafe(self._asked.set), self._closing)
            for path in folder.sources
        ]
        self._keeper = asyncio.create_task(self._keep_fresh())

    @asynccontextmanager
    async def invoke(self, invocation: Invocation) -> AsyncIterator[aiohttp.ClientResponse]:
        if self.loading:
            say("A request waits for the reload")
        self._callers += 1
        self._asked.set()
        try:
            async with asyncio.timeout(self._server.time_limit(invocation.ready_seconds)):
                await self._next_check.wait()
        except TimeoutError:
            raise ModelNotReadyException("The model is still reloading. Retry shortly.") from None
        finally:
            self._callers -= 1
        if self._failure:
            raise ServiceUnavailable(self._failure)
        async with super().invoke(invocation) as response:
            yield response

    async def close(self) -> None:
        self._closing.set()
        self._keeper.cancel()
        working = filter(None, (self._keeper, self._in_thread))
        await asyncio.gather(*working, return_exceptions=True)
        for watcher in self._watchers:
            await asyncio.to_thread(watcher.join)

    async def _keep_fresh(self) -> None:
        """Check the files when asked. A request waits for a check that begins after it came."""
        check = self._next_check
        try:
            while True:
                await self._await_trigger()
                check, self._next_check = self._next_check, asyncio.Event()
                if await asyncio.to_thread(self._folder.is_stale):
                    await self._reload()
                check.set()
        finally:
            self._failure = "The endpoint is stopping."
            check.set()
            self._next_check.set()

    async def _await_trigger(self) -> None:
        while not self._asked.is_set():
            if not self._failure and self._server.ended:
                self._fail("The container ended. Its log is above.")
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEALTH_SECONDS):
                    await self._asked.wait()
        self._asked.clear()

    async def _reload(self) -> None:
        self.loaded, self.loading = [], [_NAME]
        try:
            with progress("The files changed: reloading the model"):
                if self._callers:
                    say("A request waits for the reload")
                await self._run_in_thread(self._folder.update)
                if not await self._reload_in_place():
                    await self._run_in_thread(self._restart)
        except (UserError, OSError) as error:
            self._fail(str(error))
        except ModelError as error:
            self._fail(client.summary(error.original_message.encode()))
        except Cancelled:
            raise asyncio.CancelledError from None
        else:
            self._failure, self.loaded = None, [_NAME]
            say("The model is ready again")
        finally:
            self.loading = []

    async def _reload_in_place(self) -> bool:
        """Ask the container to reload. Returns False if it cannot."""
        environment = self._folder.environment | RELOADABLE
        same = environment == self._server.environment and self._mounted == _inode(
            self._folder.path
        )
        self._server.environment = environment
        # Another server might take a POST to any route for an invocation, and answer 200.
        if not same or not await asyncio.to_thread(self._server.container.is_sagedock):
            return False
        seconds = self._server.time_limit(quotas.STARTUP_SECONDS)
        try:
            async with self._connection.request("POST", "/reload", seconds) as response:
                await require_success(response)
        except ModelError as error:
            if error.original_status == 500:
                raise
            return False
        return True

    def _restart(self) -> None:
        self._server.stop()
        self._mounted = _inode(self._folder.path)
        self._server.start()

    async def _run_in_thread(self, work: Callable[[], None]) -> None:
        """Run blocking work. A thread cannot be cancelled, so `close` waits for it."""
        self._in_thread = asyncio.ensure_future(asyncio.to_thread(work))
        await asyncio.shield(self._in_thread)

    def _fail(self, cause: str) -> None:
        self.loaded = []
        self._failure = (
            f"{cause.rstrip('.')}. The model will start again when its files next change."
        )
        say(self._failure)


def _inode(folder: Path) -> int:
    """The folder's identity, since a mount goes on showing one that has been replaced."""
    return folder.stat().st_ino


def _watch(path: Path, on_change: Callable[[], object], stop: threading.Event) -> threading.Thread:
    def watch() -> None:
        # A file is often replaced by renaming another, which only its folder sees.
        is_folder, target = path.is_dir(), path.resolve()
        try:
            for _ in watchfiles.watch(
                target if is_folder else target.parent,
                watch_filter=lambda _, changed: is_folder or Path(changed) == target,
                recursive=is_folder,
                stop_event=stop,
                ignore_permission_denied=True,
            ):
                on_change()
        except (OSError, RuntimeError) as error:
            say(f"Cannot watch {path} ({error}), so the next request will notice a change")

    return start_thread(watch)
