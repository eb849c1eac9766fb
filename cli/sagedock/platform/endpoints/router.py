"""One port for any number of deployments, each under its endpoint's name."""

import asyncio
import errno
import socket
import uuid
from contextlib import ExitStack
from functools import partial
from typing import Self

from aiohttp import web

from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import PlatformError, ValidationError
from sagedock.platform.endpoints.guards import BodyBudget, BrowserGuard
from sagedock.platform.endpoints.routes import RUNTIME_API, Exchange, Operation, refusal
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.spelling import option
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError

# Those without a name are for a router that has one deployment.
_ROUTES: dict[tuple[str, str], Operation] = {
    ("GET", "/ping"): Exchange.ping,
    ("POST", "/ping"): Exchange.ping,
    ("GET", "/metrics"): Exchange.metrics,
    ("GET", "/models"): Exchange.list_models,
    ("POST", "/invocations"): Exchange.invoke_plainly,
    ("GET", "/endpoints/{name}/models"): Exchange.list_models,
    **{("POST", f"/endpoints/{{name}}/{path}"): each for path, each in RUNTIME_API.items()},
}
# Each deployment has had its own time to answer by then.
_SHUTDOWN_SECONDS = 1


class Router:
    """Inside `with` it has its port. Callers wait in the backlog until it is opened."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self._host, self._port = host, port
        self._deployments: dict[str | None, Deployment] = {}
        self._site: web.SockSite | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._socket = stack.enter_context(listen(self._host, self._port))
            self.url = url_of(self._socket)
            self.async_output = stack.enter_context(temporary_folder())
            """For the results of deployments that name no place."""
            self._guard = BrowserGuard(self._host, self._socket.getsockname()[0])
            self.loop = stack.enter_context(BackgroundLoop())
            self.loop.run(self._set_up())
            stack.callback(lambda: self.loop.run(self._tear_down()))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    async def open(self) -> None:
        if self._site is None:
            self._site = web.SockSite(self._server, self._socket, backlog=socket.SOMAXCONN)
            await self._site.start()

    async def close_port(self) -> None:
        if self._site and self._site in self._server.sites:
            # asyncio leaks a connection that it has accepted, but not yet set up, when it closes.
            asyncio.get_running_loop().remove_reader(self._socket)
            await asyncio.sleep(0)
            await self._site.stop()

    async def add(self, deployment: Deployment) -> None:
        """It takes the new requests of any other with its name."""
        self._deployments[deployment.name] = deployment
        await self.open()

    async def remove(self, deployment: Deployment) -> None:
        if self._deployments.get(deployment.name) is deployment:
            del self._deployments[deployment.name]

    async def _set_up(self) -> None:
        self._budget = BodyBudget()
        app = web.Application()
        app.on_response_prepare.append(add_request_id)
        app.add_routes(
            web.route(method, path, partial(self._handle, operation))
            for (method, path), operation in _ROUTES.items()
        )
        self._server = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=_SHUTDOWN_SECONDS,
            # A caller who leaves must not keep a model from eviction, or a place in its queue.
            handler_cancellation=True,
        )
        await self._server.setup()

    async def _tear_down(self) -> None:
        await self.close_port()
        await self._server.cleanup()

    async def _handle(self, operation: Operation, request: web.Request) -> web.StreamResponse:
        try:
            self._guard.check(request)
            deployment = self._find(request.match_info.get("name"))
            return await Exchange(request, deployment, self._budget).respond(operation)
        except (PlatformError, OSError) as error:
            return refusal(error)

    def _find(self, name: str | None) -> Deployment:
        known = self._deployments
        if name is None and len(known) == 1:
            return next(iter(known.values()))
        if name is not None and not headers.NAME.fullmatch(name):
            raise ValidationError(f"EndpointName must be {headers.NAME_RULE}.")
        if found := known.get(name) or known.get(None):
            return found
        lack = f"Endpoint {name} not found." if name else "This route names no endpoint."
        names = ", ".join(sorted(map(str, known))) or "none"
        raise ValidationError(
            f"{lack} {'This one is' if len(known) == 1 else 'There are'} {names}."
        )


async def add_request_id(_: web.Request, response: web.StreamResponse) -> None:
    response.headers["x-amzn-RequestId"] = str(uuid.uuid4())


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is taken. Choose another with {option('port')}, or 0 for a free one."
            ) from None
        raise UserError(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            f"Change {option('host')} or {option('port')}."
        ) from None


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
