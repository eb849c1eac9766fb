"""What the callers and the faults share while one endpoint is soaked."""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from random import Random

from benchmarks.soak import questions
from benchmarks.soak.client import Connection, Reply
from benchmarks.soak.inside.terms import Action
from benchmarks.soak.ledger import Ledger, Promise
from benchmarks.soak.questions import Model, Question
from benchmarks.soak.server import Server

GOOD = "none"
PADDINGS = (1_000, 10_000, 100_000)


@dataclass
class Session:
    server: Server
    ledger: Ledger
    models: list[Model]
    multi_model: bool
    timeout: float
    """Seconds after which a request counts as unanswered."""
    number: int = 0
    """The number of the latest invocation."""
    pause: float = 0
    """Seconds between one caller's good requests."""
    locks: dict[str, asyncio.Lock] = field(default_factory=dict)

    @property
    def optimized(self) -> list[Model]:
        return [model for model in self.models if model.script == "joined"]

    async def get(self, route: str) -> Reply:
        """Uses a new connection, and counts the time to connect in the reply's time."""
        started = time.monotonic()
        async with self.connected() as connection:
            reply = await connection.send(questions.http("GET", route))
        reply.sent = started
        return reply

    async def metric(self, series: str) -> float:
        """The sum of the series whose names and labels begin like this pattern."""
        page = (await self.get("/metrics")).body.decode()
        return sum(map(float, re.findall(rf"(?m)^sagedock_{series}\S* (\S+)", page)))

    def lock(self, subject: str) -> asyncio.Lock:
        return self.locks.setdefault(subject, asyncio.Lock())

    async def connect(self) -> Connection:
        on_stray = functools.partial(self.ledger.breach, Promise.RIGHT)
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(self.timeout, on_stray), "127.0.0.1", self.server.port
        )
        return connection

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        with contextlib.closing(await self.connect()) as connection:
            yield connection


@dataclass
class Caller:
    """Sends requests drawn from `random` to one model. The ledger counts them under `kind`."""

    session: Session
    kind: str
    model: Model
    random: Random

    def invocation(
        self, action: Action = Action.ANSWER, argument: int = 0, padding: int = 0
    ) -> Question:
        self.session.number += 1
        number = self.session.number
        return questions.invocation(self.model, number, self.random, action, argument, padding)

    def good_invocation(self) -> Question:
        draw = self.random.random()
        if draw < 0.0005:
            return self.invocation(padding=self.random.choice(PADDINGS))
        if draw < 0.1 and self.model.script == "puppet":
            return self.invocation(Action.STREAM, self.random.randint(1, 5))
        return self.invocation()

    def failing_invocation(self, status: int, action: Action, argument: int = 0) -> Question:
        question = self.invocation(action, argument)
        question.statuses = (status,)
        return question

    async def ask(self, question: Question, connection: Connection | None = None) -> Reply:
        if connection is None:
            async with self.session.connected() as connection:
                return await self.ask(question, connection)
        return self.judge(question, await connection.send(question.data))

    def judge(self, question: Question, reply: Reply) -> Reply:
        self.session.ledger.judge(self.kind, question, reply)
        return reply

    async def load(self, *statuses: int) -> Reply:
        return await self.ask(questions.load(self.model, self.session.server.store, *statuses))

    async def manage(self, method: str, *statuses: int) -> Reply:
        return await self.ask(questions.manage(method, self.model, *statuses))


def one_of_many(name: str, script: str, *, killable: bool = False) -> Model:
    return Model(name, script, f"/models/{name}/invoke", killable)
