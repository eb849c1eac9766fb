"""The endpoint's routes: SageMaker's runtime API, and the container's own."""

import socket
import uuid
from collections.abc import Callable
from contextlib import suppress

from aiohttp import ClientResponse, web
from aiohttp.typedefs import Handler

from sagedock.containers import quotas
from sagedock.platform.endpoints import event_stream, headers
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.errors import (
    InternalFailure,
    ModelError,
    PlatformError,
    ServiceUnavailable,
    ValidationError,
    missed_deadline,
)
from sagedock.platform.endpoints.link import Call, Link, Models, read_up_to, require_success

# On /invocations the container's own limit decides. This one only bounds our memory.
PLAIN_PAYLOAD_BYTES = 100 * 2**20


class Front:
    def __init__(
        self,
        link: Link,
        models: Models,
        *,
        name: str | None,
        is_store: bool,
        async_output: str,
        report: Callable[[str], None],
    ) -> None:
        self._link, self._models, self._name, self._is_store = link, models, name, is_store
        self._queue = AsyncQueue(models, async_output, report)
        app = web.Application(middlewares=[_errors_as_responses])
        app.on_response_prepare.append(_add_request_id)
        app.add_routes(
            [
                web.get("/ping", self._ping),
                web.post("/ping", self._ping),
                web.get("/metrics", self._metrics),
                web.post("/invocations", self._invoke_plainly),
                web.post("/endpoints/{name}/invocations", self._invoke),
                web.post("/endpoints/{name}/invocations-response-stream", self._stream),
                web.post("/endpoints/{name}/async-invocations", self._invoke_later),
            ]
        )
        self._server = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=quotas.STOP_SECONDS,
            # A caller who leaves must not keep a model from eviction, or a place in its queue.
            handler_cancellation=True,
        )

    async def open(self, listener: socket.socket) -> None:
        await self._server.setup()
        await web.SockSite(self._server, listener, backlog=socket.SOMAXCONN).start()

    async def close(self) -> None:
        """Stop listening, and finish what was accepted."""
        try:
            await self._server.cleanup()
            await self._queue.drain()
            await self._models.close()
        finally:
            await self._link.close()

    async def _ping(self, _: web.Request) -> web.Response:
        with suppress(ModelError):
            async with self._link.request("GET", "/ping", quotas.PING_SECONDS) as response:
                if response.status == 200:
                    return web.json_response({"status": "Healthy"})
        raise ServiceUnavailable("The container does not answer /ping with 200.")

    async def _metrics(self, _: web.Request) -> web.Response:
        async with self._link.request("GET", "/metrics", quotas.INVOCATION_SECONDS) as response:
            return await _relay(response, PLAIN_PAYLOAD_BYTES)

    async def _invoke_plainly(self, request: web.Request) -> web.Response:
        """The container's answer as it gave it, however long the model takes to load."""
        passed = headers.for_container(request.headers)
        call = Call(await _body(request, PLAIN_PAYLOAD_BYTES), passed, None, None)
        try:
            async with self._models.invoke(call) as response:
                return await _relay(response, PLAIN_PAYLOAD_BYTES)
        except ModelError as error:
            return web.Response(status=error.original_status or 502, text=error.original_message)

    async def _invoke(self, request: web.Request) -> web.Response:
        self._require_our_name(request)
        passed = headers.for_container(request.headers)
        body = await _body(request, quotas.PAYLOAD_BYTES)
        call = Call(body, passed, quotas.INVOCATION_SECONDS, quotas.MODEL_READY_SECONDS)
        async with self._models.invoke(call) as response:
            await require_success(response)
            return await _relay(response, quotas.PAYLOAD_BYTES)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        self._require_our_name(request)
        self._require_one_model("InvokeEndpointWithResponseStream")
        passed = headers.for_container(request.headers, prefixed=("Accept",))
        body = await _body(request, quotas.PAYLOAD_BYTES)
        call = Call(body, passed, quotas.STREAM_SECONDS, quotas.MODEL_READY_SECONDS)
        stream = web.StreamResponse()
        try:
            async with self._models.invoke(call) as response:
                await require_success(response)
                stream.headers.update(headers.for_caller(response.headers))
                if content_type := stream.headers.get("Content-Type"):
                    stream.headers[f"{headers.PREFIX}Content-Type"] = content_type
                stream.headers["Content-Type"] = event_stream.CONTENT_TYPE
                await stream.prepare(request)
                async for chunk in response.content.iter_any():
                    await stream.write(event_stream.payload_part(chunk))
        except ModelError as error:
            if not stream.prepared:
                raise
            code = "ModelInvocationTimeExceeded" if missed_deadline(error) else "StreamBroken"
            with suppress(ConnectionError):
                await stream.write(event_stream.stream_error(code, error.original_message))
        return stream

    async def _invoke_later(self, request: web.Request) -> web.Response:
        self._require_our_name(request)
        self._require_one_model("InvokeEndpointAsync")
        body = await _body(request, quotas.INLINE_ASYNC_PAYLOAD_BYTES)
        invocation = self._queue.accept(request.headers, body)
        locations = {
            f"{headers.PREFIX}OutputLocation": invocation.output,
            f"{headers.PREFIX}FailureLocation": invocation.failure,
        }
        fields = {"InferenceId": invocation.inference_id}
        return web.json_response(fields, status=202, headers=locations)

    def _require_our_name(self, request: web.Request) -> None:
        name = request.match_info["name"]
        if not headers.NAME.fullmatch(name):
            raise ValidationError(f"EndpointName must be {headers.NAME_RULE}.")
        if self._name not in (None, name):
            raise ValidationError(f"Endpoint {name} not found. This one is {self._name}.")

    def _require_one_model(self, operation: str) -> None:
        if self._is_store:
            raise ValidationError(
                f"{operation} cannot name a model, and this endpoint serves a store. "
                "Use InvokeEndpoint, or serve one artifact."
            )


async def _body(request: web.Request, limit: int) -> bytes:
    if (request.content_length or 0) <= limit:
        body = await read_up_to(request.content, limit)
        if len(body) <= limit:
            return body
    raise ValidationError(f"The body is larger than {limit:,} bytes. Send less at a time.")


async def _relay(response: ClientResponse, limit: int) -> web.Response:
    body = await read_up_to(response.content, limit)
    if len(body) > limit:
        raise ModelError(0, f"The answer is larger than {limit:,} bytes. Ask for less at a time.")
    return web.Response(
        status=response.status, body=body, headers=headers.for_caller(response.headers)
    )


@web.middleware
async def _errors_as_responses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except PlatformError as error:
        failure = error
    except OSError as error:
        failure = InternalFailure(str(error))
    code = {"x-amzn-ErrorType": type(failure).__name__}
    return web.json_response(failure.fields(), status=failure.status, headers=code)


async def _add_request_id(_: web.Request, response: web.StreamResponse) -> None:
    response.headers["x-amzn-RequestId"] = str(uuid.uuid4())
