"""Runs a batch of requests through their handler, and joins their model calls where possible."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from sagedock_serving.errors import describe
from sagedock_serving.handling.context import Context, HandlerExchange
from sagedock_serving.handling.handler import Handler, ModelCall, Predictor, Steps
from sagedock_serving.logs import log

Outcomes = Iterator[tuple[HandlerExchange, object]]


@dataclass(slots=True)
class _Task:
    exchange: HandlerExchange
    steps: Steps[object]
    call: ModelCall | None = None


def run(handler: Handler, exchanges: list[HandlerExchange], context: Context) -> Outcomes:
    """Each request with the handler's result, or with the exception that ended it.

    Use each before taking the next, since a hook may return the same object every time.
    """
    tasks = [_Task(exchange, handler(exchange)) for exchange in exchanges]
    for task in tasks:
        yield from _resume(task, None, context)
    while waiting := _by_group(tasks):
        for (predictor, _), group in waiting.items():
            for task, prediction in _predict(predictor, group, context):
                yield from _resume(task, prediction, context)


def _resume(
    task: _Task, prediction: object, context: Context
) -> list[tuple[HandlerExchange, object]]:
    """Run a task on to its next pause, and return its outcome if it ends instead."""
    context.set_current_requests([task.exchange])
    task.call = None
    try:
        if isinstance(prediction, BaseException):
            task.call = task.steps.throw(prediction)
        else:
            task.call = task.steps.send(prediction)
    except StopIteration as end:
        return [(task.exchange, end.value)]
    except (Exception, SystemExit) as error:
        return [(task.exchange, error)]
    return []


def _by_group(tasks: list[_Task]) -> dict[tuple[Predictor, Hashable], list[_Task]]:
    groups: dict[tuple[Predictor, Hashable], list[_Task]] = {}
    for task in tasks:
        if call := task.call:
            group = call.predictor.group(call.data) if len(tasks) > 1 else None
            key = task.exchange if group is None else group
            groups.setdefault((call.predictor, key), []).append(task)
    return groups


def _predict(
    predictor: Predictor, group: list[_Task], context: Context
) -> Iterator[tuple[_Task, object]]:
    """Make a shared call. If it fails, try each request alone, so that only the culprit fails."""
    exchanges = [task.exchange for task in group]
    before = [(each.status, dict(each.response_headers)) for each in exchanges]
    context.set_current_requests(exchanges)
    try:
        return zip(group, predictor.predict([t.call.data for t in group if t.call]), strict=True)
    except (Exception, SystemExit) as error:
        if len(group) == 1:
            return iter([(group[0], error)])
        cause = describe(error)
    for exchange, (status, headers) in zip(exchanges, before, strict=True):
        exchange.status, exchange.response_headers = status, headers
    return _one_by_one(predictor, group, context, cause)


def _one_by_one(
    predictor: Predictor, group: list[_Task], context: Context, cause: str
) -> Iterator[tuple[_Task, object]]:
    culprits = 0
    for task in group:
        ((_, prediction),) = _predict(predictor, [task], context)
        culprits += isinstance(prediction, BaseException)
        yield task, prediction
    if not culprits:
        _warn(cause)


@functools.lru_cache(16)
def _warn(cause: str) -> None:
    log.warning("Requests that succeed alone failed as a batch, and were run again: %s", cause)
