"""SageMaker's routes, and one reply to every request."""

import asyncio
import time

from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.front import management
from sagedock_serving.front.access_log import AccessLog
from sagedock_serving.front.http.call import HttpCall
from sagedock_serving.front.metrics import ServerMetrics
from sagedock_serving.front.registry import SINGLE_MODEL, ModelRegistry
from sagedock_serving.logs import log
from sagedock_serving.protocol import HttpResponse, json_response
from sagedock_serving.settings import MIB, Settings

# Batch transform refuses a job whose concurrency times its payload exceeds this.
_MAX_BATCH_MB = 100


class Routes:
    def __init__(
        self,
        settings: Settings,
        registry: ModelRegistry,
        metrics: ServerMetrics,
        access_log: AccessLog,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._metrics = metrics
        self._access_log = access_log
        self._tasks: set[asyncio.Task[None]] = set()

    def handle(self, call: HttpCall) -> None:
        if call.refusal:
            self._refuse(call, call.refusal)
        elif (name := self._model_invoked(call)) is not None:
            try:
                self._registry.get(name).dispatcher.submit(call)
            except HttpError as error:
                call.fail(error.status, error.message)
        else:
            task = asyncio.create_task(self._answer(call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def record(self, call: HttpCall, status: int) -> None:
        seconds = time.perf_counter() - call.started
        if (name := self._model_invoked(call)) is not None:
            metrics = self._metrics.of(name)
            metrics.statuses[status] += 1
            metrics.seconds.observe(seconds)
        self._access_log.add(call, status, seconds)

    def _refuse(self, call: HttpCall, refusal: HttpError) -> None:
        if refusal.status != 403 or call.path != "/ping":
            call.fail(refusal.status, refusal.message, refusal.allow)
            return
        # An image's own HEALTHCHECK has no key. It gets the status, without a failure's cause.
        try:
            self._registry.check_health()
        except HttpError as error:
            call.reply(HttpResponse(error.status, [], b""))
        else:
            call.reply(HttpResponse(200, [], b""))

    def _model_invoked(self, call: HttpCall) -> str | None:
        if call.method != "POST":
            return None
        if not self._settings.multi_model:
            return SINGLE_MODEL if call.path == "/invocations" else None
        name = call.path.removeprefix("/models/")
        invokes = name != call.path and name.endswith("/invoke")
        return name.removesuffix("/invoke") if invokes else None

    async def _answer(self, call: HttpCall) -> None:
        try:
            call.reply(await self._route(call))
        except HttpError as error:
            call.fail(error.status, error.message, error.allow)
        except Exception:
            log.exception("Request %s failed", call.id)
            call.fail(500, "The server failed. See its log.")

    async def _route(self, call: HttpCall) -> HttpResponse:
        method, path = call.method, call.path
        registry, multi_model = self._registry, self._settings.multi_model
        if path == "/invocations" and not multi_model:
            _allow(method, "POST")
        if path.startswith("/models/") and multi_model:
            name = path.removeprefix("/models/")
            _allow(method, "GET", "DELETE", *(["POST"] if name.endswith("/invoke") else []))
            if method == "GET":
                return management.describe(registry, name)
            return await management.unload(registry, name)
        if path == "/ping":
            _allow(method, "GET", "POST", "HEAD")
            registry.check_health()
            return json_response(200, {"status": "Healthy"})
        if path == "/reload" and self._settings.reload:
            _allow(method, "POST")
            await registry.reload()
            return json_response(200, {"status": "Model reloaded"})
        if path == "/metrics":
            _allow(method, "GET")
            return await self._metrics.page()
        if path == "/models" and multi_model:
            _allow(method, "GET", "POST")
            if method == "GET":
                return management.list_page(registry, call.query)
            return await management.load(registry, call.body)
        if path == "/execution-parameters" and not multi_model:
            _allow(method, "GET")
            return self._execution_parameters()
        fix = (
            "This endpoint holds many models: use /models/NAME/invoke."
            if multi_model
            else "Use /invocations, or set SAGEMAKER_MULTI_MODEL=true for /models."
        )
        raise HttpError(404, f"There is no route {excerpt(path)}. {fix}")

    def _execution_parameters(self) -> HttpResponse:
        payload_mb = max(1, min(self._settings.transform_payload // MIB, _MAX_BATCH_MB))
        model = self._registry.get(SINGLE_MODEL)
        at_once = model.worker_count * model.dispatcher.batch_size
        parameters = {
            "MaxConcurrentTransforms": min(at_once, _MAX_BATCH_MB // payload_mb),
            "BatchStrategy": "MULTI_RECORD",
            "MaxPayloadInMB": payload_mb,
        }
        return json_response(200, parameters)


def _allow(method: str, *allowed: str) -> None:
    if method not in allowed:
        message = f"This route does not take {method}. Use {' or '.join(allowed)}."
        raise HttpError(405, message, allowed)
