"""The ASGI application: SageMaker's routes, and one reply to every request."""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.front import management
from sagedock_serving.front.bodies import CLIENT_LEFT, Bodies, Receive
from sagedock_serving.front.registry import SINGLE_MODEL, Registry
from sagedock_serving.logs import log
from sagedock_serving.protocol import Request, Response, error_response, json_response
from sagedock_serving.settings import MIB, Settings

Scope = dict[str, Any]
Send = Callable[[dict[str, Any]], Awaitable[None]]
# Watching for a caller's departure costs a task, which quick requests are spared.
_WATCH_AFTER_SECONDS = 0.5
# Batch transform refuses a job whose concurrency times its payload is more.
_MAX_BATCH_MB = 100


class App:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings = settings
        self._registry = registry
        self._bodies = Bodies(settings.max_payload)
        run = os.urandom(4).hex()
        self._request_ids = (f"{run}-{number}" for number in itertools.count(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request_id = next(self._request_ids)
        body = b""
        try:
            body = await self._bodies.read(scope["headers"], receive)
            request = Request(request_id, scope["headers"], body)
            response = await self._route(scope, request, receive)
        except HttpError as error:
            response = error_response(error.status, error.message, request_id)
        finally:
            self._bodies.release(body)
        headers = [
            *response.headers,
            (b"content-length", b"%d" % len(response.body)),
            (b"x-request-id", request_id.encode()),
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})
        if scope["path"] != "/ping" or response.status != 200:
            _log_request(scope, response.status, request_id, time.perf_counter() - started)

    async def _route(self, scope: Scope, request: Request, receive: Receive) -> Response:
        method, path = scope["method"], scope["path"]
        registry, multi_model = self._registry, self._settings.multi_model
        if path == "/invocations" and not multi_model:
            _allow(method, "POST")
            return await self._invoke(SINGLE_MODEL, request, receive)
        if path.startswith("/models/") and multi_model:
            name = path.removeprefix("/models/")
            if method == "POST" and name.endswith("/invoke"):
                return await self._invoke(name.removesuffix("/invoke"), request, receive)
            _allow(method, "GET", "DELETE")
            if method == "GET":
                return management.describe(registry, name)
            return await management.unload(registry, name)
        if path == "/ping":
            _allow(method, "GET", "POST", "HEAD")
            if not registry.healthy:
                raise HttpError(503, "No worker is ready yet. Retry shortly.")
            return json_response(200, {"status": "Healthy"})
        if path == "/models" and multi_model:
            _allow(method, "GET", "POST")
            if method == "GET":
                return management.list_page(registry, scope["query_string"])
            return await management.load(registry, request.body)
        if path == "/execution-parameters" and not multi_model:
            _allow(method, "GET")
            return self._execution_parameters()
        cure = (
            "This endpoint holds many models: use /models/NAME/invoke."
            if multi_model
            else "Use /invocations, or set SAGEMAKER_MULTI_MODEL=true for /models."
        )
        raise HttpError(404, f"There is no route {excerpt(path)}. {cure}")

    async def _invoke(self, name: str, request: Request, receive: Receive) -> Response:
        dispatcher = self._registry.get(name).dispatcher
        job = dispatcher.submit(request)

        async def withdraw_when_caller_leaves() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            dispatcher.withdraw(job, CLIENT_LEFT, "The caller left.")

        def watch() -> None:
            watcher = asyncio.create_task(withdraw_when_caller_leaves())
            job.answer.add_done_callback(lambda _: watcher.cancel())

        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, watch)
        try:
            return await job.answer
        finally:
            timer.cancel()

    def _execution_parameters(self) -> Response:
        payload_mb = max(1, min(self._settings.max_payload // MIB, _MAX_BATCH_MB))
        workers = self._registry.get(SINGLE_MODEL).worker_count
        parameters = {
            "MaxConcurrentTransforms": min(workers, _MAX_BATCH_MB // payload_mb),
            "BatchStrategy": "MULTI_RECORD",
            "MaxPayloadInMB": payload_mb,
        }
        return json_response(200, parameters)


def _allow(method: str, *allowed: str) -> None:
    if method not in allowed:
        raise HttpError(405, f"This route does not take {method}. Use {' or '.join(allowed)}.")


def _log_request(scope: Scope, status: int, request_id: str, seconds: float) -> None:
    # Pings fail as a matter of course while a model loads, and every failure has its own line.
    level = logging.DEBUG if scope["path"] == "/ping" else logging.INFO
    # The raw path is still percent-encoded, so it cannot break the line.
    path = scope["raw_path"][:200].decode("ascii", "backslashreplace")
    log.log(level, "%s %s %d %.1f ms %s", scope["method"], path, status, seconds * 1e3, request_id)
