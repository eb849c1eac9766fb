"""SageMaker's part in a multi-model endpoint: load on first use, and evict to make room."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path, PurePath
from typing import Any

import aiohttp

from sagedock.containers import client, quotas
from sagedock.platform.endpoints.errors import (
    ModelError,
    ModelNotReadyException,
    PlatformError,
    ValidationError,
    missed_deadline,
)
from sagedock.platform.endpoints.headers import TARGET_MODEL
from sagedock.platform.endpoints.link import Call, Link, require_success
from sagedock.platform.endpoints.residents import Model, Residents
from sagedock.platform.endpoints.stamps import Stamp
from sagedock.platform.endpoints.stores import Store, model_name

NO_ROOM = 507
LOADS_AT_ONCE = 4
SPARE_DISK_BYTES = 4 * 2**30


class MultiModel:
    def __init__(
        self,
        link: Link,
        store: Store,
        folder: Path,
        folder_as_seen: PurePath,
        max_models: int | None,
        stamp_of: Callable[[str], Stamp] | None,
        report: Callable[[str], None],
    ) -> None:
        """With `stamp_of`, a model whose archive has changed is fetched again."""
        self._link, self._store, self._report = link, store, report
        self._folder, self._folder_as_seen = folder, folder_as_seen
        self._max_models, self._stamp_of = max_models, stamp_of
        self._models: dict[str, Model] = {}
        self._residents = Residents(self._evict)
        self._together, self._alone = asyncio.Semaphore(LOADS_AT_ONCE), asyncio.Lock()
        self._memory_is_short = False
        self._attempts = 0
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def invoke(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        if TARGET_MODEL not in call.headers:
            raise ValidationError(
                "This endpoint serves a store, so name a model: TargetModel in boto3, "
                f"--model in sagedock invoke, or the header {TARGET_MODEL}."
            )
        name = model_name(call.headers[TARGET_MODEL])
        started, reloaded = time.perf_counter(), False
        while True:
            async with (
                self._held(name, call.ready_seconds) as (model, hit),
                self._link.send(f"/models/{model.key}/invoke", call) as response,
            ):
                if response.status == 404 and not reloaded and await self._was_dropped(model):
                    reloaded = True
                elif response.status == NO_ROOM and self._residents.idle():
                    await self._residents.shrink_to(len(self._residents) - 1, "memory is short")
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
    async def _held(self, name: str, seconds: float | None) -> AsyncIterator[tuple[Model, bool]]:
        """The model, loaded and safe from eviction, and whether it was loaded already."""
        model = None
        try:
            try:
                async with asyncio.timeout(seconds):
                    model = await self._admit(name)
                    if not (hit := model.loaded):
                        model.loading = model.loading or self._spawn(self._load(model))
                        await asyncio.shield(model.loading)
            except TimeoutError:
                raise ModelNotReadyException(f"{name} is still loading. Retry shortly.") from None
            yield model, hit
        finally:
            if model:
                self._residents.release(model)

    async def _admit(self, name: str) -> Model:
        while True:
            model = self._models.setdefault(name, Model(name))
            if self._is_stale(model):
                model.leaving = self._spawn(self._unload(model, "its archive changed", forget=True))
            if self._residents.admits(model):
                model.callers += 1
                return model
            await self._residents.change()

    def _is_stale(self, model: Model) -> bool:
        if not self._stamp_of or not model.on_disk or model.loading or model.leaving:
            return False
        return self._stamp_of(model.name) != model.stamp

    async def _load(self, model: Model) -> None:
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
            self._report(f"{model.name}: not loaded: {client.summary(cause.encode())}")
            # Forgotten, so that a mended archive is fetched afresh.
            await self._forget(model)
            raise
        finally:
            model.loading = None
            self._residents.notify()
        seconds, count = time.perf_counter() - started, self._residents.loaded
        self._report(f"{model.name}: loaded in {seconds:.2f} s ({count} in memory)")

    async def _load_alone(self, model: Model) -> None:
        """Loads that compete for the last of the memory would only defeat each other."""
        async with self._alone:
            await self._residents.until(lambda: not self._attempts)
            while True:
                others = len(self._residents)
                refusal = await self._attempt(model)
                if refusal is None:
                    return
                if not others:
                    raise refusal
                await self._residents.shrink_to(others - 1, "memory is short")

    async def _attempt(self, model: Model) -> ModelError | None:
        """Ask the container to load it. Returns the refusal if there is no room."""
        order = {"model_name": model.key, "url": str(self._folder_as_seen / model.key / "model")}
        self._attempts += 1
        try:
            if self._max_models:
                reason = f"the limit is {self._max_models} in memory"
                await self._residents.shrink_to(self._max_models - 1, reason)
            self._residents.add(model)
            seconds = quotas.MODEL_LOAD_SECONDS
            async with self._link.request("POST", "/models", seconds, json=order) as response:
                if response.status != 409:
                    await require_success(response)
        except ModelError as error:
            self._residents.remove(model)
            if missed_deadline(error):  # it may yet load, and hold memory that nobody frees
                self._spawn(self._ask("DELETE", model))
            if error.original_status != NO_ROOM:
                raise
            self._memory_is_short = True
            return error
        finally:
            self._attempts -= 1
        model.loaded = True
        self._residents.notify()
        return None

    async def _fetch(self, model: Model) -> None:
        if model.on_disk:
            return
        await self._free_disk()
        self._report(f"{model.name}: fetching")
        model.stamp = self._stamp_of(model.name) if self._stamp_of else {}
        (self._folder / model.key).mkdir(exist_ok=True)
        await asyncio.to_thread(self._store.fetch, model.name, self._folder / model.key / "model")
        model.on_disk = True

    async def _free_disk(self) -> None:
        """Evicted models stay unpacked for a quick return, until space runs short."""
        while shutil.disk_usage(self._folder).free < SPARE_DISK_BYTES:
            unused = (m for m in self._models.values() if m.on_disk and not m.in_use)
            if (model := next(unused, None)) is None:
                return
            model.leaving = self._spawn(self._unload(model, "disk is short", forget=True))
            await model.leaving

    def _evict(self, model: Model, reason: str) -> None:
        model.leaving = self._spawn(self._unload(model, reason))

    async def _unload(self, model: Model, reason: str, forget: bool = False) -> None:
        try:
            await self._residents.until(lambda: not model.callers)
            if model.loaded:
                await self._ask("DELETE", model)
                self._report(f"{model.name}: evicted, since {reason}")
        except PlatformError as error:
            self._report(f"{model.name}: could not be unloaded: {error}")
        finally:
            if forget:
                await self._forget(model)
            model.leaving = None
            self._residents.remove(model)

    async def _forget(self, model: Model) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder / model.key, ignore_errors=True)
        del self._models[model.name]

    async def _was_dropped(self, model: Model) -> bool:
        """A 404 may be the handler's own, or mean that the container has lost the model."""
        dropped = await self._ask("GET", model) == 404
        if dropped and model.loaded:
            self._residents.remove(model)
        return dropped

    async def _ask(self, method: str, model: Model) -> int:
        path = f"/models/{model.key}"
        async with self._link.request(method, path, quotas.INVOCATION_SECONDS) as response:
            return response.status

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        """Work that goes on when its caller has left. It reports its own failure."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task
