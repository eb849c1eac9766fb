"""What a deployment answers on each route: SageMaker's runtime API, and the container's own."""

from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, web

from sagedock.containers import client, quotas
from sagedock.platform.endpoints import event_stream, headers
from sagedock.platform.endpoints.connection import Invocation, read_up_to, require_success
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import (
    ModelError,
    ServiceUnavailable,
    ValidationError,
    missed_deadline,
)
from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.platform.endpoints.model_cache import as_called
from sagedock.storage.stores import model_name

# On /invocations the container's own limit decides. This one only bounds our memory.
PLAIN_PAYLOAD_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Exchange:
    """One request, with a method for each way to answer it."""

    request: web.Request
    deployment: Deployment
    budget: BodyBudget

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
            return _answer(response, await _whole(response, PLAIN_PAYLOAD_BYTES))

    async def list_models(self) -> web.StreamResponse:
        models = self.deployment.models
        loaded = [{"modelName": name} for name in models.loaded]
        return web.json_response({"models": loaded, "loading": models.loading})

    async def invoke_plainly(self) -> web.StreamResponse:
        """The container's answer as it gives it, however long the model takes to load."""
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
                        whole = as_called(whole.decode("latin-1"), name).encode("latin-1")
                    return _answer(response, whole)
                stream.set_status(response.status)
                stream.headers.update(headers.for_caller(response.headers))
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
        async with self._body(quotas.PAYLOAD_BYTES) as body:
            limits = (quotas.INVOCATION_SECONDS, quotas.MODEL_READY_SECONDS)
            async with self.deployment.models.invoke(Invocation(body, passed, *limits)) as response:
                await require_success(response)
                return _answer(response, await _whole(response, quotas.PAYLOAD_BYTES))

    async def invoke_with_stream(self) -> web.StreamResponse:
        self._require_one_model("InvokeEndpointWithResponseStream")
        passed = headers.for_container(self.request.headers, prefixed=("Accept",))
        limits = (quotas.STREAM_SECONDS, quotas.MODEL_READY_SECONDS)
        stream = web.StreamResponse()
        try:
            async with (
                self._body(quotas.PAYLOAD_BYTES) as body,
                self.deployment.models.invoke(Invocation(body, passed, *limits)) as response,
            ):
                await require_success(response)
                stream.headers.update(headers.for_caller(response.headers))
                if content_type := stream.headers.get("Content-Type"):
                    stream.headers[f"{headers.PREFIX}Content-Type"] = content_type
                stream.headers["Content-Type"] = event_stream.CONTENT_TYPE
                await stream.prepare(self.request)
                async for chunk in response.content.iter_any():
                    await stream.write(event_stream.payload_part(chunk))
        except ModelError as error:
            if not stream.prepared:
                raise
            code = "ModelInvocationTimeExceeded" if missed_deadline(error) else "StreamBroken"
            with suppress(ConnectionError):
                await stream.write(event_stream.stream_error(code, error.original_message))
        return stream

    async def invoke_later(self) -> web.StreamResponse:
        self._require_one_model("InvokeEndpointAsync")
        async with self._body(quotas.INLINE_ASYNC_PAYLOAD_BYTES) as body:
            queued = self.deployment.queue.accept(self.request.headers, body)
        locations = {
            f"{headers.PREFIX}OutputLocation": queued.output,
            f"{headers.PREFIX}FailureLocation": queued.failure,
        }
        return web.json_response(
            {"InferenceId": queued.inference_id}, status=202, headers=locations
        )

    def _body(self, limit: int) -> AbstractAsyncContextManager[bytes]:
        seconds = self.deployment.connection.server.time_limit(quotas.INVOCATION_SECONDS)
        return self.budget.read(self.request, limit, seconds)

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


def _answer(response: ClientResponse, body: bytes) -> web.Response:
    passed = headers.for_caller(response.headers)
    return web.Response(status=response.status, body=body, headers=passed)
