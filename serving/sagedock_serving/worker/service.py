"""Answers each request of a batch, however its handler ends."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from sagedock_serving import optimization, protocol
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import CLIENT_LEFT, HttpError
from sagedock_serving.handling.context import Context, HandlerExchange
from sagedock_serving.handling.handler import Handler
from sagedock_serving.protocol import (
    Cancel,
    Chunk,
    End,
    HttpRequest,
    RequestAnswer,
    SerialBatch,
    Skipped,
    error_response,
)
from sagedock_serving.settings import Settings
from sagedock_serving.worker import batching, failures, streams
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.responses import ResponseBuilder

_EXHAUSTED = object()


class ModelService:
    def __init__(
        self, handler: Handler, context: Context, adapter: Adapter, settings: Settings
    ) -> None:
        self.batch_size = settings.batch_size if handler.batches else 1
        self.handler = handler
        self._context = context
        self._adapter = adapter
        self._responses = ResponseBuilder(adapter, settings.max_response)
        self._streams: dict[str, tuple[HandlerExchange, Iterator[object]]] = {}

    def answer_serially(self, batch: SerialBatch, front: FrontSocket) -> None:
        for request in batch.requests:
            streamed = self.answer([request], front)
            more = request is not batch.requests[-1]
            if more and (streamed or time.monotonic() > batch.start_by):
                front.send(Skipped(batch.start_by))
                return

    def answer(self, requests: list[HttpRequest], front: FrontSocket) -> bool:
        """Answer the requests, and return whether any answer was a stream."""
        exchanges = list(map(HandlerExchange, requests))
        outcomes = batching.run(self.handler, exchanges, self._context)
        front.send(*itertools.starmap(self._answer, outcomes), *optimization.reports())
        streamed = bool(self._streams)
        # The streams of one batch take turns, a chunk at a time.
        while self._streams:
            order = front.poll()
            if not isinstance(order, Cancel):
                front.send(self._continue(next(iter(self._streams))))
            elif order.id in self._streams:
                front.send(self._end(*self._streams.pop(order.id), CLIENT_LEFT))
        return streamed

    def _answer(self, exchange: HandlerExchange, outcome: object) -> RequestAnswer:
        self._context.set_current_requests([exchange])
        if not isinstance(outcome, BaseException):
            try:
                if isinstance(outcome, Iterator):
                    return self._begin(exchange, outcome)
                response = self._responses.build(exchange, outcome)
                # A handler may catch the exception, and answer with its text.
                ran_out = self._gpu_ran_out(response.status, response.body)
                return RequestAnswer(exchange.id, response, gpu_ran_out=ran_out)
            except (Exception, SystemExit) as error:
                outcome = error
        failure = self._failure(outcome, exchange)
        response = error_response(failure.status, failure.message, exchange.id)
        ran_out = self._gpu_ran_out(failure.status, outcome)
        return RequestAnswer(exchange.id, response, gpu_ran_out=ran_out)

    def _begin(self, exchange: HandlerExchange, stream: Iterator[object]) -> RequestAnswer:
        try:
            response = self._responses.build(exchange, next(stream, b""), streamed=True)
            if response.status not in protocol.BODILESS:
                self._streams[exchange.id] = exchange, stream
            return RequestAnswer(exchange.id, response, exchange.id in self._streams)
        finally:
            if exchange.id not in self._streams:
                streams.close(stream)

    def _continue(self, request_id: str) -> Chunk | End:
        exchange, stream = self._streams.pop(request_id)
        self._context.set_current_requests([exchange])
        try:
            if (piece := next(stream, _EXHAUSTED)) is _EXHAUSTED:
                return self._end(exchange, stream, None)
            chunk = Chunk(request_id, self._responses.chunk(piece))
        except (Exception, SystemExit) as error:
            status = self._failure(error, exchange).status
            self._end(exchange, stream, status)
            return End(request_id, status, self._gpu_ran_out(status, error))
        self._streams[request_id] = exchange, stream
        return chunk

    def _end(self, exchange: HandlerExchange, stream: Iterator[object], failure: int | None) -> End:
        self._context.set_current_requests([exchange])
        try:
            streams.close(stream)
        except (Exception, SystemExit) as error:
            self._failure(error, exchange)
        return End(exchange.id, failure)

    def _failure(self, error: BaseException, exchange: HandlerExchange) -> HttpError:
        failure = failures.of_request(error, exchange.id, self._adapter)
        if self._is_on_gpu and failures.is_fatal_to_gpu(error):
            os._exit(protocol.GPU_UNUSABLE)
        failures.release_frames(error)
        return failure

    def _gpu_ran_out(self, status: int, cause: BaseException | bytes) -> bool:
        """Whether a request failed for lack of GPU memory. If so, free what it left cached."""
        if status < 500 or not self._is_on_gpu:
            return False
        if ran_out := failures.suggests_gpu_shortage(cause):
            with contextlib.suppress(Exception):
                self._adapter.free_gpu_cache()
        return ran_out

    @property
    def _is_on_gpu(self) -> bool:
        return self._context.system_properties["gpu_id"] is not None
