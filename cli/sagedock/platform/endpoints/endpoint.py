"""An endpoint from its start to its end."""

import concurrent.futures
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from sagedock.cancellation import Cancelled, cancelled_by
from sagedock.containers import Mount, Runner, quotas
from sagedock.containers.server import RELOADABLE, Server
from sagedock.events import progress, say
from sagedock.platform.artifacts import Artifact, StoreListing, identify
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.endpoints.connection import Connection, Models
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.multi_model import MultiModel
from sagedock.platform.endpoints.router import Router
from sagedock.platform.endpoints.single_model import ReloadingModel, SingleModel
from sagedock.platform.handle import Handle
from sagedock.platform.model_folder import ModelFolder, requirements_notice
from sagedock.storage.leases import temporary_folder

_POLL_SECONDS = 0.1


class EndpointHandle(Handle[None]):
    """Creating, InService, Stopping and Stopped. It fails if its container ends by itself.

    With no router it has one of its own, at the config's host and port. On a shared one, an
    endpoint that has failed keeps its name, and answers with errors.
    """

    url: str
    """Where it listens, once it is in service."""

    def __init__(self, config: EndpointConfig, router: Router | None = None) -> None:
        super().__init__()
        self._config, self._shared = config, router
        self._in_service = threading.Event()

    def wait_until_ready(self) -> bool:
        """False if it was stopped first. Raises what kept it from starting."""
        while not self._in_service.wait(0.01):
            if self.done and not self._in_service.is_set():
                self.wait()
                return False
        return True

    def _run(self) -> None:
        config = self._config
        self._announce("Creating")
        with suppress(Cancelled), cancelled_by(self._stopped), ExitStack() as stack:
            source = identify(os.fspath(config.path), config.store)
            router = self._shared or stack.enter_context(Router(config.host, config.port))
            self.url = router.url
            scratch = stack.enter_context(temporary_folder())
            if isinstance(source, Artifact):
                server, make_models = self._one_model(source, scratch)
            else:
                server, make_models = self._store(source, scratch)
            stack.callback(server.stop)
            deployment = router.loop.run(self._deploy(router, server, make_models))
            stack.callback(lambda: router.loop.run(deployment.close()))
            self._announce("InService")
            self._in_service.set()
            while not self._stopped.wait(_POLL_SECONDS):
                # With a reload, the next change to its files starts another.
                if not isinstance(deployment.models, ReloadingModel):
                    server.require_running()
            self._announce("Stopping")
            self._drain(router, deployment)
        self._announce("Stopped")

    def _one_model(
        self, artifact: Artifact, scratch: Path
    ) -> tuple[Server, Callable[[Connection], Models]]:
        job = artifact.fetch_job(scratch)
        config = self._config.following(job)
        runner = config.make_runner("inference")
        say(f"Serving {artifact}")
        folder = ModelFolder(artifact, job, config, scratch)
        folder.update()
        environment = folder.environment | (RELOADABLE if config.reload else {})
        server = self._start(runner, folder.mount, environment)
        return server, partial(ReloadingModel, folder=folder) if config.reload else SingleModel

    def _store(
        self, store: StoreListing, scratch: Path
    ) -> tuple[Server, Callable[[Connection], Models]]:
        config, folder = self._config, scratch / "models"
        store.refuse_code(config)
        runner = config.make_runner("inference")
        say(f"Serving {store}")
        if Path(store.location, "code").is_dir():
            say(
                "The store's code/ is not used, since SageMaker fetches only the archives. "
                "Name shared code with SAGEMAKER_SUBMIT_DIRECTORY"
            )
        folder.mkdir()
        server = self._start(runner, Mount(folder, "models"), {"SAGEMAKER_MULTI_MODEL": "true"})
        return server, lambda connection: MultiModel(
            connection, store.location, folder, config.max_models, config.reload, self._report
        )

    def _start(self, runner: Runner, mount: Mount, environment: Mapping[str, str]) -> Server:
        quiet, attached = self._config.quiet, self._config.attach
        server = Server(
            runner, [mount], environment, quiet=quiet, attached=attached, no_grace=self._killed
        )
        with progress(f"Starting {runner.image}{requirements_notice(mount.source)}"):
            server.start()
        return server

    async def _deploy(
        self, router: Router, server: Server, make_models: Callable[[Connection], Models]
    ) -> Deployment:
        connection = Connection(server)
        try:
            models = make_models(connection)
        except BaseException:
            await connection.close()
            raise
        results = os.fspath(self._config.async_output or router.async_output)
        inputs = os.fspath(self._config.async_input or "")
        queue = AsyncQueue(models, results, self._report, inputs=inputs)
        deployment = Deployment(self._config.name, connection, models, queue)
        await router.add(deployment)
        return deployment

    def _drain(self, router: Router, deployment: Deployment) -> None:
        router.loop.run(router.remove(deployment) if self._shared else router.close_port())
        seconds = deployment.connection.server.time_limit(quotas.STOP_SECONDS) or math.inf
        deadline = time.monotonic() + seconds
        draining = router.loop.start(deployment.drain())
        while not (draining.done() or self._killed.is_set() or time.monotonic() > deadline):
            concurrent.futures.wait([draining], _POLL_SECONDS)
        draining.cancel()

    def _report(self, message: str) -> None:
        if not self._config.quiet:
            say(message)
