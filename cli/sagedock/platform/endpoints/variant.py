"""A production variant that runs: its containers, and the deployments that call them."""

import threading
import time
from collections import Counter, deque
from contextlib import AsyncExitStack, ExitStack

from sagedock import events
from sagedock.platform.endpoints.capture import Capture
from sagedock.platform.endpoints.connection import Connection, Models
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import PlatformError
from sagedock.platform.endpoints.model_container import RunningContainer
from sagedock.platform.endpoints.multi_model import MultiModel
from sagedock.platform.endpoints.serial import Serial
from sagedock.platform.endpoints.single_model import ReloadingModel, SingleModel
from sagedock.platform.endpoints.spec import VariantSpec
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.storage.s3 import Storage

_LATENCIES_KEPT = 1000
_ERRORS_KEPT = 20
_ERROR_CHARACTERS = 1000


class Variant:
    def __init__(self, spec: VariantSpec, storage: Storage) -> None:
        self.spec, self.name, self._storage = spec, spec.name, storage
        self.deployments: dict[str | None, Deployment] = {}
        """By host name, if callers choose a container."""
        self.latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.invocations = 0
        self.max_concurrency = spec.max_concurrency
        self.error_counts = Counter[str]()
        self.errors: deque[tuple[float, str, str]] = deque(maxlen=_ERRORS_KEPT)
        """The time, code and message of each of the latest."""
        self._capture: Capture | None = None

    def start(self, loop: BackgroundLoop, stack: ExitStack, killed: threading.Event) -> None:
        """Return once it is ready. `stack` ends it, and fails the requests still in flight."""
        self._running = [each.start(self._storage, stack, killed) for each in self.spec.containers]
        if self.spec.capture:
            report = self.spec.containers[0].report
            self._capture = stack.enter_context(Capture(self.spec.capture, self._storage, report))
        connected = AsyncExitStack()
        stack.callback(lambda: loop.run(connected.aclose()))
        loop.run(self._connect(connected))

    def note_error(self, error: PlatformError) -> None:
        code = type(error).__name__
        self.error_counts[code] += 1
        self.errors.append((time.time(), code, str(error)[:_ERROR_CHARACTERS]))

    def watch(self, restarts: bool) -> None:
        """Restart a container that has ended, or else raise its failure."""
        for spec, server, _, folder in self._running:
            # With a reload, the next change to its files starts another.
            if (folder and spec.reload) or not server.ended:
                continue
            with events.listening(*spec.listeners):
                if not restarts:
                    server.require_running()
                events.say(f"The container ended with {server.container.exit_code}. Restarting")
                server.stop()
                server.start()

    async def _connect(self, stack: AsyncExitStack) -> None:
        spec, connections, models = self.spec, [], []
        for container in self._running:
            connections.append(connection := Connection(container.server))
            try:
                models.append(self._models_of(container, connection))
                stack.push_async_callback(models[-1].close)
            finally:
                stack.push_async_callback(connection.close)
        shared = (self._capture, self.note_error)
        if spec.is_direct:
            for each, connection, own in zip(spec.containers, connections, models, strict=True):
                self.deployments[each.host_name] = Deployment(spec, connection, own, *shared)
        else:
            whole = Serial(models) if models[1:] else models[0]
            self.deployments[None] = Deployment(spec, connections[0], whole, *shared)

    def _models_of(self, container: RunningContainer, connection: Connection) -> Models:
        spec = container.spec
        if container.folder and spec.reload:
            return ReloadingModel(connection, container.folder)
        if container.folder or not spec.source:
            return SingleModel(connection)
        return MultiModel(connection, spec.source.location, container.path, spec, self._storage)
