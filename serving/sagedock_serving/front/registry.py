"""The models that are loaded. A single-model endpoint has one entry."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from sagedock_contract.paths import Layout
from sagedock_contract.runtime import environments
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.loading import require_gpu_reserve, require_memory_reserve
from sagedock_serving.front.metrics import ServerMetrics
from sagedock_serving.front.model import HostedModel
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

SINGLE_MODEL = "model"
_STOPPING = "The server is stopping. Retry the request."


class ModelRegistry:
    def __init__(
        self,
        settings: Settings,
        factory: WorkerFactory,
        metrics: ServerMetrics,
        scratch: Path,
        on_fatal: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._factory = factory
        self._metrics = metrics
        self._scratch = scratch
        self._on_fatal = on_fatal
        self._started = False
        self._closed = False
        self._loads_begun = 0
        self._failure = ""
        """Why the single model is out of service until the next reload."""
        self._loaded: dict[str, HostedModel] = {}
        self._changes: dict[str, asyncio.Event] = {}
        # This also holds the models that are loading or leaving.
        self._open: set[HostedModel] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        if not settings.multi_model:
            # Listed from the start, so that early requests wait for it.
            path = Layout.from_environment().model
            self._loaded[SINGLE_MODEL] = self._new_model(SINGLE_MODEL, str(path))

    async def start(self) -> None:
        async with self._changing(SINGLE_MODEL):
            try:
                await self._factory.start()
            except HttpError as error:
                subject = "No model can" if self._settings.multi_model else "The model could not"
                self._on_fatal(f"{subject} load. {error.message}")
                return
            if not self._settings.multi_model:
                await self._load_single()
            self._started = True

    async def reload(self) -> None:
        """Replace the single model from its files. Any load that begins after this call will do."""
        loads_begun = self._loads_begun
        async with self._changing(SINGLE_MODEL):
            if self._loads_begun == loads_begun and not self._closed:
                await self._replace_single()
            self.get(SINGLE_MODEL)

    def check_health(self) -> None:
        ready = self._settings.multi_model or self.get(SINGLE_MODEL).can_answer
        if self._closed or not (self._started and ready):
            raise HttpError(503, "No worker is ready yet. Retry shortly.")

    def names(self) -> list[str]:
        return sorted(self._loaded)

    def get(self, name: str) -> HostedModel:
        if self._closed:
            raise HttpError(503, _STOPPING)
        if self._failure:
            raise HttpError(500, self._failure)
        if name not in self._loaded:
            raise HttpError(
                404, f"The model {excerpt(name)} is not loaded. Load it with POST /models."
            )
        return self._loaded[name]

    async def load(self, name: str, url: str) -> None:
        async with self._changing(name):
            if self._closed:
                raise HttpError(503, _STOPPING)
            if name in self._loaded:
                raise HttpError(
                    409, f"The model {excerpt(name)} is already loaded. Unload it to replace it."
                )
            try:
                model = await self._load_making_room(name, url)
            except HttpError as error:
                self._metrics.of(name).loads["failed"] += 1
                message = f"The model {excerpt(name)} could not load. {error.message}"
                log.error("%s", message)
                raise HttpError(error.status, message) from None
            self._metrics.of(name).loads["loaded"] += 1
            self._loaded[name] = model

    async def unload(self, name: str) -> None:
        async with self._changing(name):
            model = self.get(name)
            del self._loaded[name]
            await model.drain()
            await self._close(model, "The model was unloaded.")

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(self._close(model, _STOPPING) for model in list(self._open)))

    async def _load_making_room(self, name: str, url: str) -> HostedModel:
        """Load one of many models. It matters more than the extra workers of others."""
        while True:
            model, began = self._new_model(name, url), time.monotonic()
            try:
                require_memory_reserve(self._factory.memory.available)
                await model.load()
                require_memory_reserve(self._factory.memory.available)
                if model.gpu is not None and model.gpu in {m.gpu for m in self._loaded.values()}:
                    require_gpu_reserve(model.gpu, self._factory.cards.read()[model.gpu])
                return model
            except HttpError as error:
                await self._close(model, error.message)
                relief = error.status == 507 and self._factory.shortages.relieve(began)
                if not relief:
                    raise
            await asyncio.wait([relief])
            if self._closed:
                raise HttpError(503, _STOPPING)

    async def _load_single(self) -> None:
        model = self._loaded[SINGLE_MODEL]
        self._loads_begun += 1
        try:
            await model.load()
        except HttpError as error:
            self._metrics.of(SINGLE_MODEL).loads["failed"] += 1
            self._fail_single(model, f"The model could not load. {error.message}")
        else:
            self._metrics.of(SINGLE_MODEL).loads["loaded"] += 1

    async def _replace_single(self) -> None:
        """Reload the model, closing the old copy first, as it may hold memory or a port."""
        log.info("Reloading the model")
        old, settings = self._loaded[SINGLE_MODEL], self._settings
        self._loaded[SINGLE_MODEL], self._failure = self._new_model(SINGLE_MODEL, old.url), ""
        await old.answer_callers(None if settings.attach else settings.drain_timeout)
        await self._close(old, "The model was reloaded. Retry the request.")
        if not self._closed:
            await self._load_single()

    def _fail_single(self, model: HostedModel, message: str) -> None:
        if self._closed:
            return
        if not self._settings.reload:
            self._on_fatal(message)
            return
        log.error("%s", message)
        model.dispatcher.fail_all(500, message)
        if model is self._loaded[SINGLE_MODEL]:
            self._failure = message

    def _new_model(self, name: str, url: str) -> HostedModel:
        metrics = self._metrics.hold(name)
        model = HostedModel(
            name, url, self._settings, self._factory, metrics, self._scratch, self._lose
        )
        self._open.add(model)
        return model

    async def _close(self, model: HostedModel, reason: str) -> None:
        await model.close(reason)
        # During a reload the environment that the next worker needs would look idle.
        if self._closed or not self._settings.reload:
            await asyncio.to_thread(environments.prune)
        if model in self._open:
            self._open.remove(model)
            self._metrics.release(model.name)

    def _lose(self, model: HostedModel, cause: str) -> None:
        """Drop a model whose workers cannot be replaced. After a 404, SageMaker loads it again."""
        message = f"The model {excerpt(model.name)} could not load again. {cause}"
        if not self._settings.multi_model:
            self._fail_single(model, message)
            return
        if self._loaded.get(model.name) is model:
            del self._loaded[model.name]
        task = asyncio.create_task(self._close(model, message))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @contextlib.asynccontextmanager
    async def _changing(self, name: str) -> AsyncIterator[None]:
        """Make the loads and unloads of one name take turns."""
        while name in self._changes:
            await self._changes[name].wait()
        self._changes[name] = asyncio.Event()
        try:
            yield
        finally:
            self._changes.pop(name).set()
