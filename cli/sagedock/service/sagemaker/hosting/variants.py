"""A production variant that runs: its containers, and what takes requests for them."""

import concurrent.futures
import threading
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from sagedock import events
from sagedock.containers import quotas
from sagedock.containers.server import Server
from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.async_inputs import ALL_OF_S3
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.connection import Connection, Models
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import ThrottlingException, ValidationError
from sagedock.platform.endpoints.multi_model import MultiModel
from sagedock.platform.endpoints.serial import Serial
from sagedock.platform.endpoints.single_model import SingleModel
from sagedock.service.account import Account
from sagedock.service.sagemaker.hosting.containers import start_container
from sagedock.service.sagemaker.hosting.models import is_multi_model, model_data
from sagedock.service.sagemaker.work import logging_to
from sagedock.service.state.records import Record

_SERVERLESS_PAYLOAD_BYTES = 4 * 2**20
_LATENCIES_KEPT = 1000


def log_group(endpoint: str) -> str:
    return f"/aws/sagemaker/Endpoints/{endpoint}"


class Variant:
    """Ready inside `with`. Leaving waits for the answers to the requests that it took."""

    def __init__(
        self, account: Account, endpoint: str, config: Record, spec: Record, killed: threading.Event
    ) -> None:
        """`config` is the endpoint's own copy, which holds its models."""
        self._account, self._endpoint, self._spec, self._killed = account, endpoint, spec, killed
        self._model = config["_models"][spec["ModelName"]]
        self._later = config.get("AsyncInferenceConfig", {})
        self._serverless = spec.get("ServerlessConfig", {})
        self._servers: list[tuple[Server, events.Listener]] = []
        self.name, self.is_async = spec["VariantName"], bool(self._later)
        self.largest_body = _SERVERLESS_PAYLOAD_BYTES if self._serverless else quotas.PAYLOAD_BYTES
        self.deployments: dict[str | None, Deployment] = {}
        """By host name, if callers choose a container."""
        self.latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.invocations = 0

    def __enter__(self) -> Self:
        loop = self._account.loop
        with ExitStack() as stack:
            folders = [self._start(number, stack) for number in range(len(self._containers))]
            with events.listening(self._servers[0][1]):
                loop.run(self._connect(folders))
            stack.callback(lambda: loop.run(self._close()))
            stack.callback(self._drain)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def choose(self, host_name: str | None) -> Deployment:
        if not (deployment := self.deployments.get(host_name) or self.deployments.get(None)):
            names = ", ".join(map(str, self.deployments))
            raise ValidationError(f"Set {headers.TARGET_CONTAINER} to one of: {names}.")
        if self._serverless and deployment.in_flight >= self._serverless["MaxConcurrency"]:
            raise ThrottlingException("Rate exceeded. Retry, or raise MaxConcurrency.")
        return deployment

    def replace_ended(self) -> None:
        for server, listener in self._servers:
            if server.ended:
                with events.listening(listener):
                    events.say(f"The container ended with {server.container.exit_code}. Restarting")
                    server.stop()
                    server.start()

    @property
    def _containers(self) -> list[Record]:
        return list(self._model["_containers"])

    def _start(self, number: int, stack: ExitStack) -> Path:
        stream = f"{self.name}/{self._containers[number]['ContainerHostname']}"
        listener = logging_to(self._account.logs.writer(log_group(self._endpoint), stream))
        with events.listening(listener):
            server, folder = start_container(
                *(self._account, self._model, number, stack),
                instance_type=self._spec.get("InstanceType", ""),
                no_grace=self._killed,
                memory=self._serverless.get("MemorySizeInMB", 0) * 2**20 or None,
            )
        self._servers.append((server, listener))
        return folder

    async def _connect(self, folders: list[Path]) -> None:
        self._connections = [Connection(server) for server, _ in self._servers]
        models = list(map(_models_of, self._containers, self._connections, folders))
        if self._model.get("InferenceExecutionConfig", {}).get("Mode") == "Direct":
            names = [each["ContainerHostname"] for each in self._containers]
        else:
            names, models = [None], [Serial(models) if models[1:] else models[0]]
        output = self._later.get("OutputConfig", {})
        for name, connection, each in zip(names, self._connections, models, strict=False):
            queue = AsyncQueue(
                *(each, output.get("S3OutputPath", ""), events.say),
                inputs=ALL_OF_S3,
                failures=output.get("S3FailurePath"),
                at_once=self._later.get("ClientConfig", {}).get(
                    "MaxConcurrentInvocationsPerInstance"
                ),
            )
            self.deployments[name] = Deployment(
                self._endpoint, connection, each, queue, variant=self.name, host_name=name
            )

    def _drain(self) -> None:
        """After an update nothing is dropped, however long it takes. A service that ends kills."""
        draining = [self._account.loop.start(each.drain()) for each in self.deployments.values()]
        while concurrent.futures.wait(draining, 0.1).not_done and not self._killed.is_set():
            pass
        for each in draining:
            each.cancel()

    async def _close(self) -> None:
        for deployment in self.deployments.values():
            await deployment.close()
        for connection in self._connections:
            await connection.close()


def _models_of(container: Record, connection: Connection, folder: Path) -> Models:
    if not is_multi_model(container):
        return SingleModel(connection)
    return MultiModel(connection, str(model_data(container)[0]), folder, None, False, events.say)
