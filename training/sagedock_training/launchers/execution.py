"""Carries out a launcher's plan on this host."""

import math
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import limits
from sagedock_training.cluster.timeouts import Timeouts
from sagedock_training.failure import Failure
from sagedock_training.launchers.plan import Plan
from sagedock_training.launchers.shim_server import listen_for_shims
from sagedock_training.messages import MessageQueue
from sagedock_training.programs import shim
from sagedock_training.supervision.diagnosis import Circumstances, diagnose
from sagedock_training.supervision.supervisor import Command, Exit, Role, Supervisor


class PlanExecution:
    def __init__(
        self, plan: Plan, supervisor: Supervisor, timeouts: Timeouts, messages: MessageQueue
    ) -> None:
        self._plan, self._supervisor, self._timeouts = plan, supervisor, timeouts
        self._shim_address = (
            {shim.ADDRESS_VARIABLE: listen_for_shims(messages)} if plan.rank else {}
        )
        self._shims: dict[int, socket.socket] = {}
        self._awaits_daemon = plan.daemon is not None
        self._first_rank_deadline = self._stop_deadline = math.inf
        self._oom_kills = limits.oom_kill_count()
        self._overdue = False

    @property
    def is_stopping(self) -> bool:
        return self._stop_deadline < math.inf

    @property
    def is_done(self) -> bool:
        if self._awaits_daemon and not self._overdue:
            return False
        return not self._supervisor.is_busy(counting_children=self.is_stopping)

    def start(self) -> None:
        for command in self._plan.commands:
            self._start(command)
            if command.role == Role.ENGINE:
                self._first_rank_deadline = time.monotonic() + self._timeouts.rendezvous

    def start_daemon(self, arguments: list[str]) -> None:
        if not self._awaits_daemon or self._plan.daemon is None:
            raise UserError("The hosts disagree about MPI. Give all the same hyperparameters.")
        self._awaits_daemon = False
        self._start(self._plan.daemon(arguments))

    def start_rank(self, request: dict[str, Any]) -> bool:
        """Start a rank for a shim. Returns False, and starts nothing, if the job is stopping."""
        assert self._plan.rank is not None, "only a plan with ranks listens for shims"
        self._first_rank_deadline = math.inf
        if self.is_stopping:
            request["connection"].close()
            return False
        request["environment"].pop(shim.ADDRESS_VARIABLE)
        pid = self._supervisor.start(
            self._plan.rank(request["environment"], Path(request["folder"]))
        )
        self._shims[pid] = request["connection"]
        with suppress(OSError):
            os.sched_setaffinity(pid, request["cpus"])  # What mpirun's --bind-to asked for.
        return True

    def stop(self) -> None:
        if not self.is_stopping:
            self._stop_deadline = time.monotonic() + self._timeouts.stop
            self._supervisor.stop_scripts()

    def failures(self) -> Iterator[Failure]:
        """Look after the processes, and yield what has gone wrong since the last call."""
        for ended in self._supervisor.exits():
            if ended.pid in self._shims:
                self._shims.pop(ended.pid).close()
            if ended.command.role == Role.SERVICE and self._overdue:
                continue
            if ended.code or self._ended_too_soon(ended):
                yield self._diagnose(ended)
        if self.is_stopping:
            self._supervisor.stop_orphaned_helpers()
        if time.monotonic() > self._stop_deadline:
            self._overdue = True
            self._supervisor.kill_all()
        if time.monotonic() > self._first_rank_deadline:
            self._first_rank_deadline = math.inf
            why = "the hosts met, but it could not reach them all; their other ports may be blocked"
            engine = self._plan.commands[0].name
            yield Failure(1, self._timeouts.missed(engine, "start the ranks", why))

    def _start(self, command: Command) -> None:
        self._supervisor.start(
            replace(command, environment=command.environment | self._shim_address)
        )

    def _ended_too_soon(self, ended: Exit) -> bool:
        return ended.command.role == Role.SERVICE or self._first_rank_deadline < math.inf

    def _diagnose(self, ended: Exit) -> Failure:
        out_of_memory = limits.oom_kill_count() > self._oom_kills
        return diagnose(ended, Circumstances(out_of_memory, self.is_stopping, self._overdue))
