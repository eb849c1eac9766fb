"""SIGTERM while callers keep sending.

A request counts as accepted if it was sent before the signal, or if its reply has begun. In a timed
run, so does one on a connection that the server kept alive. Any other request may find the port
closed, but must not get an error or half an answer.
"""

import asyncio
import signal
import time
from dataclasses import dataclass
from random import Random

from benchmarks.soak.client import Reply
from benchmarks.soak.inside.terms import Action
from benchmarks.soak.ledger import Promise, describe
from benchmarks.soak.questions import Question
from benchmarks.soak.session import Caller, Session

KIND = "SIGTERM"
_CALLERS = 24
_NAP_MILLISECONDS = 30


@dataclass
class _Exchange:
    question: Question
    reply: Reply
    reused: bool


async def stop_under_load(session: Session, random: Random, *, timed: bool) -> int:
    """The number of requests that were in flight at the signal."""
    ledger, probe = session.ledger, session.server.probe
    (front,) = (each.pid for each in await probe.census() if each.role == "front")
    exchanges: list[_Exchange] = []
    async with asyncio.timeout(session.timeout), asyncio.TaskGroup() as tasks:
        for index in range(_CALLERS):
            model = session.models[index % len(session.models)]
            caller = Caller(session, KIND, model, Random(random.random()))
            tasks.create_task(_call_until_refused(caller, exchanges, keep_alive=index % 3 > 0))
        while len(exchanges) < 2 * _CALLERS:
            await asyncio.sleep(0.05)
        signalled = time.monotonic()
        await probe.signal(front, signal.SIGTERM)
        code = await session.server.program.wait()
    if code != 0:
        ledger.breach(Promise.SHUTDOWN, f"serve exited with code {code}")
    ledger.tallies[KIND].times += 1
    for exchange in exchanges:
        question, reply = exchange.question, exchange.reply
        if reply.status == 200 and reply.whole:
            ledger.judge(KIND, question, reply)
        elif reply.sent < signalled or reply.status or (timed and exchange.reused):
            ledger.breach(Promise.SHUTDOWN, describe(KIND, question, reply))
    return sum(each.reply.sent < signalled < each.reply.ended for each in exchanges)


async def _call_until_refused(caller: Caller, exchanges: list[_Exchange], keep_alive: bool) -> None:
    while True:
        try:
            connection = await caller.session.connect()
        except ConnectionError:
            return
        while connection.open:
            question = caller.good_invocation()
            if caller.model.script == "puppet" and caller.random.random() < 0.3:
                question = caller.invocation(Action.NAP, _NAP_MILLISECONDS)
            reused = connection.replies > 0
            exchanges.append(_Exchange(question, await connection.send(question.data), reused))
            if not keep_alive:
                connection.close()
