"""The models that are loaded. A single-model endpoint has one entry."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from sagedock_contract.paths import Layout
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.loading import require_memory_reserve
from sagedock_serving.front.metrics import Metrics
from sagedock_serving.front.model import HostedModel
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

SINGLE_MODEL = "model"
_STOPPING = "The server is stopping. Retry the request."


class Registry:
    def __init__(
        self,
        settings: Settings,
        factory: WorkerFactory,
        metrics: Metrics,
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
        try:
            await self._factory.start()
            for model in list(self._loaded.values()):
                await model.load()
                self._metrics.of(model.name).loads["loaded"] += 1
        except HttpError as error:
            subject = "No model can" if self._settings.multi_model else "The model could not"
            self._on_fatal(f"{subject} load. {error.message}")
        else:
            self._started = True

    @property
    def healthy(self) -> bool:
        if self._closed or not self._started:
            return False
        return self._settings.multi_model or self._loaded[SINGLE_MODEL].can_answer

    def names(self) -> list[str]:
        return sorted(self._loaded)

    def get(self, name: str) -> HostedModel:
        if self._closed:
            raise HttpError(503, _STOPPING)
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
            model = self._new_model(name, url)
            try:
                require_memory_reserve()
                await model.load()
                require_memory_reserve()
            except HttpError as error:
                self._metrics.of(name).loads["failed"] += 1
                await self._close(model, error.message)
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

    def _new_model(self, name: str, url: str) -> HostedModel:
        metrics = self._metrics.hold(name)
        model = HostedModel(
            name, url, self._settings, self._factory, metrics, self._scratch, self._lose
        )
        self._open.add(model)
        return model

    async def _close(self, model: HostedModel, reason: str) -> None:
        await model.close(reason)
        if model in self._open:
            self._open.remove(model)
            self._metrics.release(model.name)

    def _lose(self, model: HostedModel, cause: str) -> None:
        """A model has no worker left and can get none. After a 404, SageMaker loads it afresh."""
        message = f"The model {excerpt(model.name)} could not load again. {cause}"
        if not self._settings.multi_model:
            self._on_fatal(message)
            return
        if self._loaded.get(model.name) is model:
            del self._loaded[model.name]
        task = asyncio.create_task(self._close(model, message))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @contextlib.asynccontextmanager
    async def _changing(self, name: str) -> AsyncIterator[None]:
        """Loads and unloads of one name take turns."""
        while name in self._changes:
            await self._changes[name].wait()
        self._changes[name] = asyncio.Event()
        try:
            yield
        finally:
            self._changes.pop(name).set()
