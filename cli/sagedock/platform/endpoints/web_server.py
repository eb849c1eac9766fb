"""The HTTP server of `serve` and of `up`, and the sockets that it listens on."""

import asyncio
import errno
import socket
import uuid
from collections.abc import Iterable

from aiohttp import web

from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.wording import option
from sagedock_contract.errors import UserError

# Each endpoint has had its own time to answer by then.
_SHUTDOWN_SECONDS = 1


class WebServer:
    """Serves routes on any number of sockets, on one event loop, from `set_up` to `close`."""

    def __init__(self, routes: Iterable[web.RouteDef]) -> None:
        self._routes, self.budget = routes, BodyBudget()
        self._sites: dict[socket.socket, web.SockSite] = {}

    async def set_up(self) -> None:
        app = web.Application()
        app.on_response_prepare.append(_add_request_id)
        app.add_routes(self._routes)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=_SHUTDOWN_SECONDS,
            # A caller who leaves must not keep a model from eviction, or a place in its queue.
            handler_cancellation=True,
        )
        await self._runner.setup()

    async def accept_on(self, listener: socket.socket) -> None:
        site = web.SockSite(self._runner, listener, backlog=socket.SOMAXCONN)
        await site.start()
        self._sites[listener] = site

    async def stop_accepting(self) -> None:
        while self._sites:
            listener, site = self._sites.popitem()
            # asyncio leaks a connection that it has accepted, but not yet set up, when it closes.
            asyncio.get_running_loop().remove_reader(listener)
            await asyncio.sleep(0)
            await site.stop()

    async def close(self) -> None:
        await self.stop_accepting()
        await self._runner.cleanup()


async def _add_request_id(_: web.Request, response: web.StreamResponse) -> None:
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
