"""Callers that are slow, pipeline or disconnect. Any reply that they get must still be right."""

import asyncio

from benchmarks.soak.client import Connection, Reply
from benchmarks.soak.inside.terms import Action
from benchmarks.soak.questions import Question
from benchmarks.soak.session import Caller

# More than the front and both sockets hold, so that the worker has to wait.
_MANY_PIECES = 200


async def slow_sender(caller: Caller) -> None:
    question = caller.invocation()
    cuts = sorted(caller.random.sample(range(1, len(question.data)), 6))
    async with caller.session.connected() as connection:
        reply = connection.send(question.data[: cuts[0]])
        for start, stop in zip(cuts, [*cuts[1:], None], strict=True):
            await asyncio.sleep(0.05)
            connection.send_more(question.data[start:stop])
        caller.judge(question, await reply)


async def slow_reader(caller: Caller) -> None:
    question = caller.invocation(Action.STREAM_MUCH, _MANY_PIECES)
    async with caller.session.connected() as connection:
        connection.transport.pause_reading()
        reply = connection.send(question.data)
        await asyncio.sleep(0.3)
        connection.transport.resume_reading()
        caller.judge(question, await reply)


async def pipelining(caller: Caller) -> None:
    # No streams: a worker's death in one would close the connection on those behind it.
    questions = [caller.invocation() for _ in range(caller.random.randint(2, 5))]
    async with caller.session.connected() as connection:
        replies = [connection.send(question.data) for question in questions]
        for question, reply in zip(questions, replies, strict=True):
            caller.judge(question, await reply)


async def vanishes_sending(caller: Caller) -> None:
    question = caller.invocation()
    async with caller.session.connected() as connection:
        reply = connection.send(question.data[: caller.random.randrange(1, len(question.data))])
        await asyncio.sleep(caller.random.choice((0, 0.01, 0.5)))
        await _vanish(caller, connection, question, reply)


async def vanishes_waiting(caller: Caller) -> None:
    napping = caller.model.script == "puppet"
    question = caller.invocation(Action.NAP, 5) if napping else caller.invocation()
    async with caller.session.connected() as connection:
        reply = connection.send(question.data)
        await asyncio.sleep(caller.random.choice((0, 0.001, 0.005)))
        await _vanish(caller, connection, question, reply)


async def vanishes_streaming(caller: Caller) -> None:
    question = caller.invocation(Action.STREAM_FOR_EVER)
    question.breaks_off = True
    async with caller.session.connected() as connection:
        reply = connection.send(question.data)
        reply.add_done_callback(lambda _: connection.receiving.set())
        await connection.receiving.wait()
        _leave(caller, connection)
        caller.judge(question, await reply)


async def _vanish(
    caller: Caller, connection: Connection, question: Question, awaited: asyncio.Future[Reply]
) -> None:
    if answered := awaited.done():
        caller.judge(question, awaited.result())
    _leave(caller, connection)
    if not answered:
        caller.session.ledger.tallies[caller.kind].requests += 1


def _leave(caller: Caller, connection: Connection) -> None:
    caller.random.choice((connection.close, connection.reset))()
