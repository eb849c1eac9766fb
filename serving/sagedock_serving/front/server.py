"""Runs the front: serve, drain and clean up."""

import asyncio
import gc
import signal
import socket
from pathlib import Path

import uvloop

from sagedock_contract.errors import UserError
from sagedock_serving.front.access_log import AccessLog
from sagedock_serving.front.children import Children
from sagedock_serving.front.derived_zygotes import DerivedZygotes
from sagedock_serving.front.executors import ExecutorHandle
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.http.server import HttpServer
from sagedock_serving.front.memory import Memory
from sagedock_serving.front.metrics import ServerMetrics
from sagedock_serving.front.registry import ModelRegistry
from sagedock_serving.front.routes import Routes
from sagedock_serving.front.spawn import SpawnedZygote
from sagedock_serving.front.zygote import Zygote
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings, ignored_variables


def run(settings: Settings, listener: socket.socket, scratch: Path, zygote: SpawnedZygote) -> None:
    for name in ignored_variables(settings):
        log.warning("%s has no effect, since this image runs none of AWS's servers.", name)
    # Each full collection would otherwise stop every request to walk the imported modules.
    gc.freeze()
    uvloop.run(_serve(settings, listener, scratch, zygote))


async def _serve(
    settings: Settings, listener: socket.socket, scratch: Path, spawned: SpawnedZygote
) -> None:
    loop = asyncio.get_running_loop()
    # Its result is the fatal error, or None for an orderly stop.
    ending: asyncio.Future[str | None] = loop.create_future()

    def end(failure: str | None = None) -> None:
        if not ending.done():
            ending.set_result(failure)

    def check_start(task: asyncio.Task[None]) -> None:
        if not (task.cancelled() or ending.done()) and (fault := task.exception()):
            ending.set_exception(fault)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end)
    children = Children()
    zygote = Zygote(children, spawned, settings)
    derived = DerivedZygotes(zygote, children, scratch, settings)
    factory = WorkerFactory(zygote, derived, Memory(scratch), keep_spare=settings.multi_model)
    numbers = range(len(factory.cards.read()) or 1)
    executors = [ExecutorHandle(children, factory, scratch, number) for number in numbers]
    metrics, access_log = ServerMetrics(), AccessLog(settings)
    registry = ModelRegistry(settings, factory, metrics, scratch, on_fatal=end)
    routes = Routes(settings, registry, metrics, access_log)
    http = HttpServer(routes, listener, settings.max_payload, settings.authorization_digest)
    await http.start()
    log.info("Listening on %s:%d", settings.address, settings.port)
    starting = asyncio.create_task(registry.start())
    starting.add_done_callback(check_start)
    failure = await ending
    stopping = asyncio.create_task(http.stop())
    try:
        if failure:
            raise UserError(failure)
        log.info("Stopping, once the requests in hand are answered")
        await asyncio.wait([stopping], timeout=settings.drain_timeout)
    finally:
        starting.cancel()
        await asyncio.wait([starting])
        await registry.close()
        # Time for the last refusals to be written.
        await asyncio.wait([stopping], timeout=1)
        await factory.stop()
        await asyncio.gather(*(each.stop() for each in executors))
        children.close()
        access_log.flush()
