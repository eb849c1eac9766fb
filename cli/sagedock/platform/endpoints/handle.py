"""`sagedock serve`: an endpoint with one variant of one container, on a port of its own."""

import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from sagedock.cancellation import Cancelled, cancelled_by
from sagedock.containers import quotas
from sagedock.handle import Handle
from sagedock.platform.artifacts import HUB_MODEL, Artifact, StoreListing, find_model
from sagedock.platform.endpoints.async_calls import CallStore, leased_store
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.endpoints.endpoint import POLL_SECONDS, HostedEndpoint
from sagedock.platform.endpoints.model_container import ModelContainer
from sagedock.platform.endpoints.router import Router
from sagedock.platform.endpoints.spec import AsyncSpec, EndpointSpec, VariantSpec
from sagedock.storage import s3


class EndpointHandle(Handle[None]):
    """Runs an endpoint through Creating, InService, Stopping and Stopped, or until it fails.

    It listens at the config's host and port, unless it is given a router. That one goes on
    answering, with errors, if the container ends.
    """

    url: str
    """Where it listens, once it is in service."""

    def __init__(
        self, config: EndpointConfig, storage: s3.Storage, router: Router | None = None
    ) -> None:
        super().__init__()
        self._config, self._storage, self._router = config, storage, router
        self._in_service = threading.Event()

    def wait_until_ready(self) -> bool:
        """Wait, and return False if it was stopped first. Raises what kept it from starting."""
        while not self._in_service.wait(0.01):
            if self.done and not self._in_service.is_set():
                self.wait()
                return False
        return True

    def _run(self) -> None:
        config = self._config
        self._announce("Creating")
        with suppress(Cancelled), cancelled_by(self._stopped), ExitStack() as stack:
            source = find_model(config.path, config, self._storage, config.store)
            router = self._router or stack.enter_context(Router(config.host, config.port))
            self.url = router.url
            output = os.fspath(config.async_output or router.scratch / "answers")
            output = output.rstrip("/") if s3.is_address(output) else str(Path(output).absolute())
            if config.async_output:
                calls = stack.enter_context(leased_store(output, self._storage))
            else:
                calls = CallStore(router.scratch / "calls", self._storage)
            endpoint = stack.enter_context(HostedEndpoint(router.loop, calls, self._killed))
            endpoint.deploy(_describe(config, source, output))
            router.loop.run(router.open(endpoint, config.name))
            self._announce("InService")
            self._in_service.set()
            while not self._stopped.wait(POLL_SECONDS):
                endpoint.watch()
            self._announce("Stopping")
            router.loop.run(router.close_port())
            endpoint.drain()
        self._announce("Stopped")


def _describe(
    config: EndpointConfig, source: Artifact | StoreListing | None, output: str
) -> EndpointSpec:
    on_hub = (config.environment or {}).get(HUB_MODEL)
    notices = [f"Serving {source}" if source else f"Serving {on_hub} from the Hub"]
    if isinstance(source, StoreListing):
        source.refuse_code(config)
        if Path(source.location, "code").is_dir():
            notices.append(
                "The store's code/ is not used, since SageMaker fetches only the archives. "
                "Name shared code with SAGEMAKER_SUBMIT_DIRECTORY"
            )
    container = ModelContainer(
        source=source,
        options=config if source else config.for_hub_model(),
        max_models=config.max_models,
        reload=config.reload,
        quiet=config.quiet,
        notices=notices,
    )
    return EndpointSpec(
        variants=[VariantSpec([container])],
        asynchronous=AsyncSpec(output, os.fspath(config.async_input or "")),
        # The user's code may be at a breakpoint.
        drain_seconds=None if config.attach else quotas.STOP_SECONDS,
    )
