"""Accepts connections, and stops without dropping a request."""

import asyncio
import contextlib
import itertools
import socket
from email.utils import formatdate

from sagedock_serving import linux
from sagedock_serving.front.http.connection import Application, CallerConnection
from sagedock_serving.front.http.state import ServerState

# When we stop, a connection that looks idle may have a request on its way.
_LAST_CALL_SECONDS = 1
_POLL_SECONDS = 0.02


class HttpServer:
    _accepting: asyncio.Server

    def __init__(
        self,
        app: Application,
        listener: socket.socket,
        max_payload: int,
        authorization_digest: bytes = b"",
    ) -> None:
        self.connections: set[CallerConnection] = set()
        self._app = app
        self._state = ServerState(max_payload, authorization_digest)
        self._listener = listener
        self._loop = asyncio.get_running_loop()

    async def start(self) -> None:
        linux.keep_free_memory()
        self._tick()
        self._accepting = await self._loop.create_server(
            self._connect, sock=self._listener, backlog=socket.SOMAXCONN
        )

    async def stop(self) -> None:
        """Close the port, and return when every caller has been answered and has gone."""
        self._state.stopping = True
        # Closing resets the callers in the port's backlog, so accept those first.
        backlog = []
        with contextlib.suppress(OSError):
            while True:
                backlog.append(self._listener.accept()[0])
        self._accepting.close()
        for caller in backlog:
            with contextlib.suppress(OSError):
                await self._loop.connect_accepted_socket(self._connect, caller)
        for poll in itertools.count():
            await asyncio.sleep(_POLL_SECONDS)
            if not self.connections:
                return
            if poll * _POLL_SECONDS >= _LAST_CALL_SECONDS:
                for connection in list(self.connections):
                    connection.close_if_idle()

    def _connect(self) -> CallerConnection:
        return CallerConnection(self._state, self._app, self.connections)

    def _tick(self) -> None:
        self._loop.call_later(1, self._tick)
        self._state.date_line = f"date: {formatdate(usegmt=True)}\r\n".encode()
        for connection in list(self.connections):
            connection.count_second()
