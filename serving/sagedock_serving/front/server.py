"""The front's own life: bind, serve, drain and clean up."""

import asyncio
import contextlib
import logging
import resource
import signal
import socket
import tempfile
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from sagedock_contract.errors import UserError
from sagedock_serving.front.app import App
from sagedock_serving.front.children import Children
from sagedock_serving.front.registry import Registry
from sagedock_serving.front.zygote import Zygote
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

# Longer than callers keep an idle connection, so that we never close one as they reuse it.
_KEEP_ALIVE_SECONDS = 620


class _HttpServer(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """uvicorn's own handling raises the signal again at the end, which loses exit code 0."""
        return contextlib.nullcontext()


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises UserError when serving is impossible."""
    # Each worker and each caller takes a descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with _listen(settings) as listener, _scratch_folder() as scratch:
        uvloop.run(_serve(settings, listener, Path(scratch)))


async def _serve(settings: Settings, listener: socket.socket, scratch: Path) -> None:
    loop = asyncio.get_running_loop()
    # Its result is the fatal error, or None for an orderly stop.
    ending: asyncio.Future[str | None] = loop.create_future()

    def end(failure: str | None = None) -> None:
        if not ending.done():
            ending.set_result(failure)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end)
    children = Children()
    zygote = Zygote(children)
    registry = Registry(settings, zygote, scratch, on_fatal=end)
    http = _HttpServer(_config(App(settings, registry)))
    starting = asyncio.create_task(registry.start())
    serving = asyncio.create_task(http.serve([listener]))
    log.info("Listening on %s:%d", settings.address, settings.port)
    try:
        pending: set[asyncio.Future[Any]] = {
            starting,
            serving,
            ending,
        }
        while not ending.done():
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        http.should_exit = True
        if failure := ending.result():
            raise UserError(failure)
        log.info("Stopping, once the requests in hand are answered")
        await asyncio.wait([serving], timeout=settings.drain_timeout)
    finally:
        starting.cancel()
        await asyncio.wait([starting])
        await registry.close()
        # Time for the last refusals to be written.
        await asyncio.wait([serving], timeout=1)
        await zygote.stop()
        children.close()


def _config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level=logging.WARNING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.address else socket.AF_INET
    try:
        return socket.create_server((settings.address, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.address}:{settings.port}: {error.strerror}. "
            "Change SAGEMAKER_BIND_TO_PORT or SAGEDOCK_BIND_ADDRESS."
        ) from None


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="sagedock-serve-", ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot write temporary files: {error}. Mount a writable /tmp, or set TMPDIR."
        ) from None
