"""SageMaker's part in a multi-model endpoint: load on first use, and evict to make room."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp

from sagedock.containers import client, quotas
from sagedock.containers.client import TARGET_MODEL
from sagedock.platform.endpoints.connection import Connection, Invocation, require_success
from sagedock.platform.endpoints.errors import (
    InternalDependencyException,
    ModelError,
    ModelNotReadyException,
    PlatformError,
    ValidationError,
    missed_deadline,
)
from sagedock.platform.endpoints.model_cache import CachedModel, ModelCache, with_model_name
from sagedock.platform.endpoints.model_container import ModelContainer
from sagedock.platform.model_folder import Stamp, requirements_notice, stamp
from sagedock.storage import stores
from sagedock.storage.s3 import Storage
from sagedock.wording import as_flag, command
from sagedock_contract import media_types
from sagedock_contract.errors import UserError

NO_ROOM = 507
LOADS_AT_ONCE = 4
SPARE_DISK_BYTES = 4 * 2**30


class MultiModel:
    """The models of the store at `location`. The container has `folder` as /opt/ml/models."""

    def __init__(
        self,
        connection: Connection,
        location: str,
        folder: Path,
        spec: ModelContainer,
        storage: Storage,
    ) -> None:
        self._connection, self._report, self._folder = connection, spec.report, folder
        self._location, self._store = location, stores.open_store(location, storage)
        self._max_models, self._reload = spec.max_models, spec.reload
        self._models: dict[str, CachedModel] = {}
        self._cache = ModelCache(self._evict)
        self._together, self._alone = asyncio.Semaphore(LOADS_AT_ONCE), asyncio.Lock()
        self._memory_is_short = False
        self._attempts = 0
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def loaded(self) -> list[str]:
        return sorted(name for name, model in self._models.items() if model.loaded)

    @property
    def loading(self) -> list[str]:
        return sorted(name for name, model in self._models.items() if model.loading)

    @asynccontextmanager
    async def invoke(self, invocation: Invocation) -> AsyncIterator[aiohttp.ClientResponse]:
        if TARGET_MODEL not in invocation.headers:
            raise ValidationError(
                "This endpoint serves a store, so name a model: TargetModel in boto3, "
                f"{as_flag('model')} in {command('invoke')}, or the header {TARGET_MODEL}."
            )
        with _as_platform_errors():
            name = stores.model_name(invocation.headers[TARGET_MODEL])
        try:
            async with self._answer(name, invocation) as response:
                yield response
        except ModelError as error:
            message = with_model_name(error.original_message, name)
            raise ModelError(error.original_status, message) from error.__cause__

    @asynccontextmanager
    async def _answer(
        self, name: str, invocation: Invocation
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        started, reloaded = time.perf_counter(), False
        while True:
            async with (
                self._held(name, invocation.ready_seconds) as (model, hit),
                self._connection.send(f"/models/{model.key}/invoke", invocation) as response,
            ):
                if response.status == 404 and not reloaded and await self._was_dropped(model):
                    reloaded = True
                elif response.status == NO_ROOM and self._cache.idle():
                    await self._cache.shrink_to(len(self._cache) - 1, "memory is short")
                else:
                    milliseconds = (time.perf_counter() - started) * 1e3
                    outcome = "hit" if hit else "miss"
                    self._report(f"{name}: {outcome}, {response.status} in {milliseconds:.1f} ms")
                    yield response
                    return

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @asynccontextmanager
    async def _held(
        self, name: str, seconds: float | None
    ) -> AsyncIterator[tuple[CachedModel, bool]]:
        """The model, loaded and safe from eviction, and whether it was loaded already."""
        model = None
        try:
            try:
                async with asyncio.timeout(self._connection.server.time_limit(seconds)):
                    model = await self._admit(name)
                    if not (hit := model.loaded):
                        model.loading = model.loading or self._spawn(self._load(model))
                        await asyncio.shield(model.loading)
            except TimeoutError:
                raise ModelNotReadyException(f"{name} is still loading. Retry shortly.") from None
            yield model, hit
        finally:
            if model:
                self._cache.release(model)

    async def _admit(self, name: str) -> CachedModel:
        while True:
            model = self._models.setdefault(name, CachedModel(name))
            if self._is_stale(model):
                model.leaving = self._spawn(self._unload(model, "its archive changed", forget=True))
            if self._cache.admits(model):
                model.callers += 1
                return model
            await self._cache.change()

    def _is_stale(self, model: CachedModel) -> bool:
        if not self._reload or not model.on_disk or model.loading or model.leaving:
            return False
        return self._stamp(model) != model.stamp

    def _stamp(self, model: CachedModel) -> Stamp:
        return stamp(Path(self._location, model.name)) if self._reload else {}

    async def _load(self, model: CachedModel) -> None:
        started = time.perf_counter()
        try:
            async with self._together:
                await self._fetch(model)
                if not self._memory_is_short:
                    await self._attempt(model)
            if not model.loaded:
                await self._load_alone(model)
        except Exception as error:
            cause = error.original_message if isinstance(error, ModelError) else str(error)
            gist = client.summary(with_model_name(cause, model.name).encode())
            self._report(f"{model.name}: not loaded: {gist}")
            # Forgotten, so that a fixed archive is fetched afresh.
            await self._forget(model)
            raise
        finally:
            model.loading = None
            self._cache.notify()
        seconds, count = time.perf_counter() - started, self._cache.loaded
        self._report(f"{model.name}: loaded in {seconds:.2f} s ({count} in memory)")

    async def _load_alone(self, model: CachedModel) -> None:
        """Load it while no other loads, since two that compete for memory would both fail."""
        async with self._alone:
            await self._cache.until(lambda: not self._attempts)
            while True:
                others = len(self._cache)
                refusal = await self._attempt(model)
                if refusal is None:
                    return
                if not others:
                    raise refusal
                await self._cache.shrink_to(others - 1, "memory is short")

    async def _attempt(self, model: CachedModel) -> ModelError | None:
        """Ask the container to load it. Returns the refusal if there is no room."""
        server = self._connection.server
        order = {"model_name": model.key, "url": f"{server.base}/models/{model.key}/model"}
        self._attempts += 1
        try:
            if self._max_models:
                reason = f"the limit is {self._max_models} in memory"
                await self._cache.shrink_to(self._max_models - 1, reason)
            self._cache.add(model)
            seconds = server.time_limit(quotas.MODEL_LOAD_SECONDS)
            options = {"json": order, "headers": {"Content-Type": media_types.JSON}}
            async with self._connection.request("POST", "/models", seconds, **options) as response:
                if response.status != 409:
                    await require_success(response)
        except ModelError as error:
            self._cache.remove(model)
            if missed_deadline(error):  # it may yet load, and hold memory that nobody frees
                self._spawn(self._ask("DELETE", model))
            if error.original_status != NO_ROOM:
                raise
            self._memory_is_short = True
            return error
        finally:
            self._attempts -= 1
        model.loaded = True
        self._cache.notify()
        return None

    async def _fetch(self, model: CachedModel) -> None:
        if model.on_disk:
            return
        await self._free_disk()
        self._report(f"{model.name}: fetching")
        model.stamp = self._stamp(model)
        folder = self._folder / model.key / "model"
        folder.parent.mkdir(exist_ok=True)
        with _as_platform_errors():
            await asyncio.to_thread(self._store.fetch, model.name, folder)
        model.on_disk = True
        if installing := requirements_notice(folder):
            self._report(f"{model.name}: loading{installing}")

    async def _free_disk(self) -> None:
        """Remove the files of evicted models, if space is short."""
        while shutil.disk_usage(self._folder).free < SPARE_DISK_BYTES:
            unused = (m for m in self._models.values() if m.on_disk and not m.in_use)
            if (model := next(unused, None)) is None:
                return
            model.leaving = self._spawn(self._unload(model, "disk is short", forget=True))
            await model.leaving

    def _evict(self, model: CachedModel, reason: str) -> None:
        model.leaving = self._spawn(self._unload(model, reason))

    async def _unload(self, model: CachedModel, reason: str, forget: bool = False) -> None:
        try:
            await self._cache.until(lambda: not model.callers)
            if model.loaded:
                await self._ask("DELETE", model)
                self._report(f"{model.name}: evicted, since {reason}")
        except PlatformError as error:
            self._report(f"{model.name}: could not be unloaded: {error}")
        finally:
            if forget:
                await self._forget(model)
            model.leaving = None
            self._cache.remove(model)

    async def _forget(self, model: CachedModel) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder / model.key, ignore_errors=True)
        del self._models[model.name]

    async def _was_dropped(self, model: CachedModel) -> bool:
        """Whether the container has lost the model, since a 404 may also be the handler's own."""
        dropped = await self._ask("GET", model) == 404
        if dropped and model.loaded:
            self._cache.remove(model)
        return dropped

    async def _ask(self, method: str, model: CachedModel) -> int:
        path = f"/models/{model.key}"
        async with self._connection.request(method, path, quotas.INVOCATION_SECONDS) as response:
            return response.status

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        """Start work that goes on when its caller has left. It reports its own failure."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task


@contextmanager
def _as_platform_errors() -> Iterator[None]:
    try:
        yield
    except stores.StoreUnreadable as error:
        raise InternalDependencyException(str(error)) from None
    except UserError as error:
        raise ValidationError(str(error)) from None
