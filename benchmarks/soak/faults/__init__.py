"""Every kind of fault, with how often it comes and what it needs."""

from collections.abc import Awaitable, Callable
from random import Random
from typing import Literal, NamedTuple

from benchmarks.soak.faults import clients, loads, processes, requests
from benchmarks.soak.questions import Model
from benchmarks.soak.session import Caller, Session


class Fault(NamedTuple):
    inject: Callable[[Caller], Awaitable[None]]
    every: int
    """Once in this many requests, on average. An endpoint gets each fault at least once."""
    target: Literal["any", "puppet", "killable", "new", "joined"] = "any"
    needs_limit: bool = False

    @property
    def name(self) -> str:
        return self.inject.__name__.replace("_", " ")

    def applies_to(self, session: Session) -> bool:
        can_load = session.multi_model or self.target != "new"
        is_possible = can_load and (self.target != "joined" or bool(session.optimized))
        return is_possible and (session.server.limited or not self.needs_limit)

    def suits(self, model: Model) -> bool:
        if self.target == "killable":
            return model.killable
        return self.target != "puppet" or model.script == "puppet"


FAULTS = (
    Fault(requests.malformed_body, 200),
    Fault(requests.malformed_http, 1_000),
    Fault(requests.deep_nesting, 1_000),
    Fault(requests.oversized_body, 5_000),
    Fault(requests.oversized_head, 2_000),
    Fault(requests.oversized_answer, 5_000, "puppet"),
    Fault(requests.handler_raises, 500),
    Fault(requests.allocation_fails, 2_000, "puppet"),
    Fault(requests.stream_raises, 1_000, "puppet"),
    Fault(clients.slow_sender, 1_000),
    Fault(clients.slow_reader, 20_000, "puppet"),
    Fault(clients.pipelining, 1_000),
    Fault(clients.vanishes_sending, 1_000),
    Fault(clients.vanishes_waiting, 500),
    Fault(clients.vanishes_streaming, 2_000, "puppet"),
    Fault(processes.worker_crashes, 5_000, "killable"),
    Fault(processes.worker_killed, 5_000, "killable"),
    Fault(processes.handler_hangs, 100_000, "killable"),
    Fault(processes.handler_forks, 5_000, "killable"),
    Fault(processes.child_lingers, 20_000, "killable"),
    Fault(processes.handler_leaks, 80_000, "killable"),
    Fault(processes.zygote_killed, 100_000, "killable"),
    Fault(processes.executor_killed, 10_000, "joined"),
    Fault(loads.load_races_unload, 3_000, "new"),
    Fault(loads.load_leaves_files, 10_000, "new"),
    Fault(loads.load_exhausts_memory, 80_000, "new", needs_limit=True),
)


def schedule(session: Session, count: int, random: Random) -> list[tuple[int, Fault, Caller]]:
    """The faults in order, each with the request count at which it begins."""
    planned = []
    for fault in FAULTS:
        models = [model for model in session.models if fault.suits(model)]
        for _ in range(max(1, count // fault.every) if fault.applies_to(session) else 0):
            caller = Caller(session, fault.name, random.choice(models), Random(random.random()))
            planned.append((random.randrange(count), fault, caller))
    return sorted(planned, key=lambda entry: entry[0])
