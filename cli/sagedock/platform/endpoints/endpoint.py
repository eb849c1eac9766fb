"""An endpoint from its start to its end, under `serve` and `up` alike."""

import concurrent.futures
import math
import random
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from aiohttp import web

from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.async_calls import CallStore
from sagedock.platform.endpoints.async_queue import AsyncQueue
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import (
    ServiceUnavailable,
    ThrottlingException,
    ValidationError,
)
from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.platform.endpoints.routes import Exchange, Operation
from sagedock.platform.endpoints.spec import EndpointSpec
from sagedock.platform.endpoints.variant import Variant
from sagedock.platform.event_loop import BackgroundLoop

POLL_SECONDS = 0.1
"""How often its owner should call `watch`."""


class HostedEndpoint:
    """Variants behind one name. One thread drives it inside `with`, and `loop` takes its requests.

    Leaving fails what is still in flight, and stops the containers. Once `killed` is set,
    nothing waits for a request or a container.
    """

    def __init__(self, loop: BackgroundLoop, calls: CallStore, killed: threading.Event) -> None:
        self._loop, self._storage, self._killed = loop, calls.storage, killed
        self._queue = AsyncQueue(calls, lambda: self._choose({})[1])
        self._running = ExitStack()
        self._is_stopping = False
        self.variants: dict[str, Variant] = {}
        self.weights: Mapping[str, float] = {}

    def __enter__(self) -> Self:
        self._queue.recover()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._running.close()
        finally:
            self._loop.run(self._queue.close())

    def deploy(self, spec: EndpointSpec) -> None:
        """Start variants, which take the new requests once all are ready. If it raises, none do.

        Those that they replace finish their requests first.
        """
        variants = [Variant(each, self._storage) for each in spec.variants]
        with ExitStack() as stack:
            for variant in variants:
                variant.start(self._loop, stack, self._killed)
            replaced = self._loop.run(self._switch(spec, variants))
            old, self._running = self._running, stack.pop_all()
        with old:
            self._await(_drain(replaced))

    def watch(self) -> None:
        """Restart each container that has ended, or raise its failure, as the spec says."""
        for variant in self.variants.values():
            variant.watch(self._spec.restarts)

    def drain(self, *, comes_back: bool = False) -> None:
        """Take no more requests, and wait for the answers to those that were taken.

        If it comes back, the asynchronous calls that it has not answered stay stored for then.
        """

        async def drain() -> None:
            await _drain(self.variants.values())
            await self._queue.drain()

        self._is_stopping = True
        if comes_back:
            self._queue.postpone()
        if self.variants:
            self._await(drain())

    async def respond(
        self,
        request: web.Request,
        operation: Operation,
        budget: BodyBudget,
        authenticate: Callable[[bytes], object] | None = None,
    ) -> web.StreamResponse:
        """Answer a request, on the deployment that its headers or the weights choose."""
        if self._is_stopping:
            raise ServiceUnavailable("The endpoint is stopping.")
        started, is_async = time.perf_counter(), operation is Exchange.invoke_async
        if not (self._spec.asynchronous if is_async else self._spec.is_synchronous):
            fix = "InvokeEndpoint" if is_async else "InvokeEndpointAsync"
            raise ValidationError(f"This endpoint takes another kind of invocation. Use {fix}.")
        # Nothing is awaited from here until the deployment has the request, so no update drops it.
        variant, deployment = self._choose(request.headers)
        if deployment.in_flight >= (variant.max_concurrency or math.inf):
            error = ThrottlingException("Rate exceeded. Retry, or raise MaxConcurrency.")
            variant.note_error(error)
            raise error
        exchange = Exchange(request, deployment, self._queue, budget, authenticate)
        response = await exchange.respond(operation)
        variant.invocations += 1
        variant.latencies.append(time.perf_counter() - started)
        return response

    async def _switch(self, spec: EndpointSpec, variants: list[Variant]) -> list[Variant]:
        replaced = list(self.variants.values())
        self._spec, self.variants = spec, {each.name: each for each in variants}
        self.weights = {each.name: each.weight for each in spec.variants}
        self._queue.open(spec.asynchronous, spec.variants[0].containers[0].report)
        return replaced

    def _choose(self, received: Mapping[str, str]) -> tuple[Variant, Deployment]:
        if (name := received.get(headers.TARGET_VARIANT)) is None:
            names = list(weights := self.weights)
            [name] = random.choices(names, list(weights.values())) if names[1:] else names
        if not (variant := self.variants.get(name)):
            raise headers.no_match(headers.TARGET_VARIANT, self.variants)
        if not (deployment := variant.deployments.get(received.get(headers.TARGET_CONTAINER))):
            raise headers.no_match(headers.TARGET_CONTAINER, variant.deployments)
        if headers.INFERENCE_COMPONENT in received:
            raise headers.no_match(headers.INFERENCE_COMPONENT, ())
        return variant, deployment

    def _await(self, draining: Coroutine[Any, Any, None]) -> None:
        deadline = time.monotonic() + (self._spec.drain_seconds or math.inf)
        waiting = self._loop.start(draining)
        while concurrent.futures.wait([waiting], POLL_SECONDS).not_done:
            if self._killed.is_set() or time.monotonic() > deadline:
                waiting.cancel()
                return


async def _drain(variants: Iterable[Variant]) -> None:
    for variant in variants:
        for deployment in variant.deployments.values():
            await deployment.drain()
