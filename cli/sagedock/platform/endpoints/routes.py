"""What a deployment answers on each route: SageMaker's runtime API, and the container's own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, web

from sagedock.containers import client, quotas
from sagedock.platform.endpoints import event_stream, headers
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.capture import HttpMessage
from sagedock.platform.endpoints.connection import Invocation, read_up_to, require_success
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import (
    InternalFailure,
    ModelError,
    PlatformError,
    ServiceUnavailable,
    ValidationError,
    missed_deadline,
)
from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.platform.endpoints.model_cache import with_model_name
from sagedock.storage.stores import model_name

# On /invocations the container's own limit decides. This one only bounds our memory.
PLAIN_PAYLOAD_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Exchange:
    """One request, with a method for each way to answer it."""

    request: web.Request
    deployment: Deployment
    queue: AsyncQueue
    budget: BodyBudget
    authenticate: Callable[[bytes], object] | None
    """Checks the request's signature, which covers the body, once that is read."""

    async def respond(self, operation: "Operation") -> web.StreamResponse:
        with self.deployment.serving():
            response = await operation(self)
            # Sent here, so that a deployment that drains waits for it.
            with suppress(ConnectionError):
                await response.prepare(self.request)
                await response.write_eof()
            return response

    async def ping(self) -> web.StreamResponse:
        connection = self.deployment.connection
        with suppress(ModelError):
            async with connection.request("GET", "/ping", quotas.PING_SECONDS) as response:
                if response.status == 200:
                    return web.json_response({"status": "Healthy"})
        raise ServiceUnavailable("The container does not answer /ping with 200.")

    async def metrics(self) -> web.StreamResponse:
        connection = self.deployment.connection
        async with connection.request("GET", "/metrics", quotas.INVOCATION_SECONDS) as response:
            return self._answer(response, await _whole(response, PLAIN_PAYLOAD_BYTES))

    async def list_models(self) -> web.StreamResponse:
        models = self.deployment.models
        loaded = [{"modelName": name} for name in models.loaded]
        return web.json_response({"models": loaded, "loading": models.loading})

    async def invoke_plainly(self) -> web.StreamResponse:
        """Pass on the container's answer unchanged, however long the model takes to load."""
        passed = headers.for_container(self.request.headers)
        stream = web.StreamResponse()
        try:
            async with (
                self._body(PLAIN_PAYLOAD_BYTES) as body,
                self.deployment.models.invoke(Invocation(body, passed, None, None)) as response,
            ):
                if response.status >= 300 or response.content_length is not None:
                    whole = await _whole(response, PLAIN_PAYLOAD_BYTES)
                    if response.status >= 300 and self.deployment.is_store:
                        name = model_name(passed[client.TARGET_MODEL])
                        whole = with_model_name(whole.decode("latin-1"), name).encode("latin-1")
                    return self._answer(response, whole)
                stream.set_status(response.status)
                stream.headers.update(self._headers(response))
                await stream.prepare(self.request)
                async for chunk in response.content.iter_any():
                    await stream.write(chunk)
        except ModelError as error:
            if not stream.prepared:
                status = error.original_status or client.BROKEN_ANSWER
                return web.Response(status=status, text=error.original_message)
            # Without the last chunk, the caller knows that the answer is not whole.
            if transport := self.request.transport:
                transport.close()
        return stream

    async def invoke(self) -> web.StreamResponse:
        passed = headers.for_container(self.request.headers)
        largest = self.deployment.variant.largest_body
        async with self._body(largest) as body:
            limits = (quotas.INVOCATION_SECONDS, quotas.MODEL_READY_SECONDS)
            async with self.deployment.models.invoke(Invocation(body, passed, *limits)) as response:
                await require_success(response)
                answer = await _whole(response, largest)
                if capture := self.deployment.capture:
                    capture.offer(
                        HttpMessage(passed, body), HttpMessage(self._headers(response), answer)
                    )
                return self._answer(response, answer)

    async def invoke_with_stream(self) -> web.StreamResponse:
        self._require_one_model("InvokeEndpointWithResponseStream")
        passed = headers.for_container(self.request.headers, prefixed=("Accept",))
        limits = (quotas.STREAM_SECONDS, quotas.MODEL_READY_SECONDS)
        stream = web.StreamResponse()
        try:
            async with (
                self._body(self.deployment.variant.largest_body) as body,
                self.deployment.models.invoke(Invocation(body, passed, *limits)) as response,
            ):
                await require_success(response)
                stream.headers.update(self._headers(response))
                if content_type := stream.headers.get("Content-Type"):
                    stream.headers[f"{headers.PREFIX}Content-Type"] = content_type
                stream.headers["Content-Type"] = event_stream.CONTENT_TYPE
                await stream.prepare(self.request)
                async for chunk in response.content.iter_any():
                    await stream.write(event_stream.payload_part(chunk))
        except ModelError as error:
            if not stream.prepared:
                raise
            self.deployment.note_error(error)
            code = "ModelInvocationTimeExceeded" if missed_deadline(error) else "StreamBroken"
            with suppress(ConnectionError):
                await stream.write(event_stream.stream_error(code, error.original_message))
        return stream

    async def invoke_async(self) -> web.StreamResponse:
        self._require_one_model("InvokeEndpointAsync")
        async with self._body(quotas.INLINE_ASYNC_PAYLOAD_BYTES) as body:
            call = await self.queue.accept(self.request.headers, body)
        locations = {f"{headers.PREFIX}OutputLocation": call.output}
        if call.failure:
            locations[f"{headers.PREFIX}FailureLocation"] = call.failure
        return web.json_response({"InferenceId": call.inference_id}, status=202, headers=locations)

    @asynccontextmanager
    async def _body(self, limit: int) -> AsyncIterator[bytes]:
        seconds = self.deployment.connection.server.time_limit(quotas.INVOCATION_SECONDS)
        async with self.budget.read(self.request, limit, seconds) as body:
            if self.authenticate:
                self.authenticate(body)
            yield body

    def _headers(self, response: ClientResponse) -> dict[str, str]:
        return headers.for_caller(response.headers, self.deployment.variant.name)

    def _answer(self, response: ClientResponse, body: bytes) -> web.Response:
        return web.Response(status=response.status, body=body, headers=self._headers(response))

    def _require_one_model(self, operation: str) -> None:
        if self.deployment.is_store:
            raise ValidationError(
                f"{operation} cannot name a model, and this endpoint serves a store. "
                "Use InvokeEndpoint, or serve one artifact."
            )


async def _whole(response: ClientResponse, limit: int) -> bytes:
    body = await read_up_to(response.content, limit)
    if len(body) > limit:
        raise ModelError(0, f"The answer is larger than {limit:,} bytes. Ask for less at a time.")
    return body


def refusal(error: PlatformError | OSError) -> web.Response:
    failure = error if isinstance(error, PlatformError) else InternalFailure(str(error))
    code = {"x-amzn-ErrorType": type(failure).__name__}
    return web.json_response(failure.fields(), status=failure.status, headers=code)


Operation = Callable[[Exchange], Awaitable[web.StreamResponse]]
RUNTIME_API: dict[str, Operation] = {
    "invocations": Exchange.invoke,
    "invocations-response-stream": Exchange.invoke_with_stream,
    "async-invocations": Exchange.invoke_async,
}
"""The operations, by what follows /endpoints/NAME/ in the path of their POST."""
