"""A local SageMaker endpoint, for `sagedock serve` and for users' own tests."""

import errno
import os
import socket
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from sagedock.containers import ContainerOptions, Mount, client, make_runner
from sagedock.containers.client import Reply
from sagedock.containers.server import ServingContainer
from sagedock.events import progress, say
from sagedock.platform.artifacts import Artifact, StoreListing, identify
from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.front import Front
from sagedock.platform.endpoints.link import Link, Models
from sagedock.platform.endpoints.multi_model import MultiModel
from sagedock.platform.endpoints.single_model import ReloadingModel, SingleModel
from sagedock.platform.endpoints.stamps import Stamp, stamp
from sagedock.platform.endpoints.stores import FolderStore, open_store
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.storage import s3
from sagedock_contract.errors import UserError

__all__ = ["Endpoint", "Reply"]


class Endpoint:
    """Serves an artifact, or a store of them, for the length of a `with` block.

    `path` is an archive, an unpacked folder, a job folder, or a store of archives, on disk or
    at an s3:// address. The other arguments are the options of `sagedock serve`, with `memory`
    in bytes. `quiet` hides the line for each request, and the container's log unless it fails.
    Entering returns once the endpoint is ready, or raises UserError.
    """

    url: str
    """Where it listens. Give this to boto3 as `endpoint_url`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        framework: str = "pytorch",
        image: str | None = None,
        runner: str = "docker",
        environment: Mapping[str, str] | None = None,
        memory: int | None = None,
        cpus: float | None = None,
        gpus: str | int | None = None,
        device: str | None = None,
        name: str | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        store: bool | None = None,
        max_models: int | None = None,
        reload: bool = False,
        async_output: str | os.PathLike[str] | None = None,
        quiet: bool = False,
    ) -> None:
        self._path = os.fspath(path)
        if name is not None and not headers.NAME.fullmatch(name):
            raise UserError(f"{name!r} cannot name an endpoint. Use {headers.NAME_RULE}.")
        if max_models is not None and max_models < 1:
            raise UserError(f"max_models is {max_models}. It must be 1 or more.")
        if reload and s3.is_address(self._path):
            raise UserError("Only local files can be watched. Download them, or do not reload.")
        options = ContainerOptions(
            framework=framework, image=image, memory=memory, cpus=cpus, gpus=gpus, device=device
        )
        self._image, self._limits = options.image_for("inference"), options.limits
        self._runner, self._environment, self._quiet = runner, dict(environment or {}), quiet
        self._name, self._host, self._port = name, host, port
        self._store, self._max_models, self._reload = store, max_models, reload
        self._async_output = async_output

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            source = identify(self._path, self._store)
            listener = stack.enter_context(_listen(self._host, self._port))
            self.url = _url(listener)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sagedock-")))
            watched = self._reload and isinstance(source, Artifact)
            served = stamp(Path(source.location)) if watched else None
            self._container = self._prepare_container(source, scratch)
            stack.callback(self._container.stop)
            with progress(f"Starting {self._image}"):
                self._container.start()
            loop = stack.enter_context(BackgroundLoop())
            front = loop.run(self._open_front(source, scratch, served, listener))
            stack.callback(self._drain, loop, front)
            self._watched = watched
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def invoke(
        self,
        body: bytes | str,
        *,
        content_type: str = "application/json",
        accept: str | None = None,
        model: str | None = None,
    ) -> Reply:
        """Send one request. `model` is an archive's path in the store.

        A refusal or a crash comes back as a Reply with its status; it is not raised.
        """
        data = body.encode() if isinstance(body, str) else body
        return client.invoke(self.url, data, content_type, accept, model)

    def wait(self) -> None:
        """Block until interrupted. Raises UserError if the container ends first."""
        if self._watched:  # the next change to its files starts another
            threading.Event().wait()
        self._container.instance.wait()
        self._container.require_running()

    def _prepare_container(
        self, source: Artifact | StoreListing, scratch: Path
    ) -> ServingContainer:
        runner = make_runner(self._runner, self._image, self._limits)
        say(f"Serving {source}")
        if isinstance(source, Artifact):
            source.fetch(scratch)
            mount, environment = Mount(source.folder(scratch), "model"), self._environment
        else:
            mount = Mount(scratch / "models", "models")
            mount.source.mkdir()
            if Path(source.location, "code").is_dir():
                say(
                    "The store's code/ is not used, since SageMaker fetches only the archives. "
                    "Name shared code with SAGEMAKER_SUBMIT_DIRECTORY"
                )
            environment = self._environment | {"SAGEMAKER_MULTI_MODEL": "true"}
        return ServingContainer(runner, [mount], environment, self._limits, quiet=self._quiet)

    async def _open_front(
        self,
        source: Artifact | StoreListing,
        scratch: Path,
        served: Stamp | None,
        listener: socket.socket,
    ) -> Front:
        link = Link(self._container)
        models: Models
        if isinstance(source, StoreListing):
            store = open_store(source.location)
            models = MultiModel(
                link,
                store,
                scratch / "models",
                self._container.base / "models",
                self._max_models,
                store.stamp if self._reload and isinstance(store, FolderStore) else None,
                self._report,
            )
        elif served is None:
            models = SingleModel(link)
        else:
            models = ReloadingModel(link, self._container, source, scratch, served, say)
        front = Front(
            link,
            models,
            name=self._name,
            is_store=isinstance(source, StoreListing),
            async_output=os.fspath(self._async_output or scratch / "async"),
            report=self._report,
        )
        await front.open(listener)
        return front

    def _drain(self, loop: BackgroundLoop, front: Front) -> None:
        closing = loop.start(front.close())
        try:
            closing.result()
        except KeyboardInterrupt:
            # The requests in hand fail with the container, and so each caller still gets a reply.
            self._container.abandon()
            self._container.instance.kill()
            closing.result()
            raise

    def _report(self, message: str) -> None:
        if not self._quiet:
            say(message)


def _listen(host: str, port: int) -> socket.socket:
    """Done first, so that a port in use is reported at once. Early callers wait in the backlog."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is taken. Choose another with --port, or 0 for a free one."
            ) from None
        raise UserError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port."
        ) from None


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
