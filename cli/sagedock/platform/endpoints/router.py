"""The port of `sagedock serve`: SageMaker's runtime API, and the container's own routes."""

from contextlib import ExitStack
from functools import partial
from typing import Self

from aiohttp import web

from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.endpoint import HostedEndpoint
from sagedock.platform.endpoints.errors import PlatformError, ValidationError
from sagedock.platform.endpoints.guards import BrowserGuard
from sagedock.platform.endpoints.routes import RUNTIME_API, Exchange, Operation, refusal
from sagedock.platform.endpoints.web_server import WebServer, listen, url_of
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.storage.leases import temporary_folder

_ROUTES: dict[tuple[str, str], Operation] = {
    ("GET", "/ping"): Exchange.ping,
    ("POST", "/ping"): Exchange.ping,
    ("GET", "/metrics"): Exchange.metrics,
    ("GET", "/models"): Exchange.list_models,
    ("POST", "/invocations"): Exchange.invoke_plainly,
    ("GET", "/endpoints/{name}/models"): Exchange.list_models,
    **{("POST", f"/endpoints/{{name}}/{path}"): each for path, each in RUNTIME_API.items()},
}


class Router:
    """Holds the port inside `with`. Callers wait in the backlog until it is opened."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._server = WebServer(
            web.route(method, path, partial(self._handle, operation))
            for (method, path), operation in _ROUTES.items()
        )

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._socket = stack.enter_context(listen(self._host, self._port))
            self.url = url_of(self._socket)
            self.scratch = stack.enter_context(temporary_folder())
            """A folder for asynchronous calls that have no other place."""
            self._guard = BrowserGuard(self._host, self._socket.getsockname()[0])
            self.loop = stack.enter_context(BackgroundLoop())
            self.loop.run(self._server.set_up())
            stack.callback(lambda: self.loop.run(self._server.close()))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    async def open(self, endpoint: HostedEndpoint, name: str | None) -> None:
        """Pass requests to the endpoint. With no name, it answers to any."""
        self._endpoint, self._name = endpoint, name
        await self._server.accept_on(self._socket)

    async def close_port(self) -> None:
        await self._server.stop_accepting()

    async def _handle(self, operation: Operation, request: web.Request) -> web.StreamResponse:
        try:
            self._guard.check(request)
            if name := request.match_info.get("name"):
                if not headers.NAME.fullmatch(name):
                    raise ValidationError(f"EndpointName must be {headers.NAME_RULE}.")
                if self._name not in (None, name):
                    raise ValidationError(f"Endpoint {name} not found. This one is {self._name}.")
            return await self._endpoint.respond(request, operation, self._server.budget)
        except (PlatformError, OSError) as error:
            return refusal(error)
