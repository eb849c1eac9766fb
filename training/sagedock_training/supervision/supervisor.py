"""Starts commands, passes their output on, and ends them with all that they started."""

import errno
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import psutil

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import children
from sagedock_training.streams import STDERR, STDOUT, StreamRelay
from sagedock_training.supervision import processes

_GRACE_SECONDS = 3
_KILL_SECONDS = 30


class Role(Enum):
    SCRIPT = auto()
    """The user's program. It gets SIGTERM at a stop, and the job waits for it."""
    ENGINE = auto()
    """torchrun or Open MPI. The job waits for it. It gets no SIGTERM, or it would end the ranks."""
    SERVICE = auto()
    """Serves the scripts until the job ends."""


@dataclass(frozen=True)
class Command:
    name: str
    arguments: list[str]
    environment: dict[str, str]
    folder: Path
    role: Role = Role.SCRIPT
    shares_output: bool = False


@dataclass(frozen=True)
class Exit:
    pid: int
    command: Command
    code: int
    stderr_tail: str
    stdout_tail: str
    """Empty unless it exited 1, as Python does after an exception."""


@dataclass(frozen=True)
class _Running:
    command: Command
    process: "subprocess.Popen[bytes]"
    stderr: StreamRelay
    stdout: StreamRelay | None


class Supervisor:
    def __init__(self, *, attach: bool) -> None:
        """With `attach`, the scripts read our standard input."""
        children.adopt_orphans()
        self._attach = attach
        self._running: dict[int, _Running] = {}
        self._relays: list[StreamRelay] = []
        self._spared: list[psutil.Process] = []

    def start(self, command: Command) -> int:
        stderr = StreamRelay(STDERR, whole_lines=command.shares_output)
        # A script that wrote to our own pipe would die with that pipe's reader.
        is_relayed = command.shares_output or not os.isatty(1)
        stdout = StreamRelay(STDOUT, whole_lines=command.shares_output) if is_relayed else None
        relays = [stderr, stdout] if stdout else [stderr]
        self._relays += relays
        try:
            # In a session of its own, the script gets Ctrl-C only once: from us, as SIGTERM.
            process = subprocess.Popen(
                command.arguments,
                cwd=command.folder,
                env=command.environment,
                stdin=None if self._attach and command.role == Role.SCRIPT else subprocess.DEVNULL,
                stdout=stdout.inlet if stdout else None,
                stderr=stderr.inlet,
                start_new_session=True,
                preexec_fn=children.die_with_parent,
            )
        except OSError as error:
            raise _cannot_start(command, error) from error
        finally:
            for relay in relays:
                os.close(relay.inlet)
        self._running[process.pid] = _Running(command, process, stderr, stdout)
        return process.pid

    def exits(self) -> Iterator[Exit]:
        """The commands that have ended since the last call. Orphans are reaped on the way."""
        for pid, code in children.reap():
            if ended := self._running.pop(pid, None):
                ended.process.returncode = code
                output = ended.stdout.tail() if ended.stdout and code == 1 else ""
                yield Exit(pid, ended.command, code, ended.stderr.tail(), output)

    def is_busy(self, *, counting_children: bool) -> bool:
        if any(running.command.role != Role.SERVICE for running in self._running.values()):
            return True
        return counting_children and bool(processes.descendants(self._non_script_pids()))

    def stop_scripts(self) -> None:
        """Send SIGTERM once to the scripts and to all that they have started."""
        family = processes.descendants(self._non_script_pids())
        targets = [process for process in family if not processes.is_torch_helper(process)]
        self._spared = [process for process in family if process not in targets]
        processes.send(signal.SIGTERM, targets)

    def stop_orphaned_helpers(self) -> None:
        """Send SIGTERM to those that `stop_scripts` spared, once their parent has gone."""
        orphans = [process for process in self._spared if not processes.is_torch_helper(process)]
        self._spared = [process for process in self._spared if process not in orphans]
        processes.send(signal.SIGTERM, orphans)

    def kill_all(self) -> None:
        processes.send(signal.SIGKILL, processes.descendants())

    def finish(self) -> None:
        """End whatever still runs, and pass on the last of the output."""
        if self._any_left():
            processes.send(signal.SIGTERM, processes.descendants(self._non_script_pids()))
            deadline = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < deadline and self._any_script_left():
                time.sleep(0.05)
        deadline = time.monotonic() + _KILL_SECONDS
        while self._any_left():
            if time.monotonic() > deadline:
                return  # Something cannot be killed, and may hold a pipe open for ever.
            self.kill_all()
            time.sleep(0.01)
        for relay in self._relays:
            relay.finish()

    def _non_script_pids(self) -> list[int]:
        return [pid for pid, known in self._running.items() if known.command.role != Role.SCRIPT]

    def _any_left(self) -> bool:
        list(self.exits())
        return children.has_children()

    def _any_script_left(self) -> bool:
        return self._any_left() and bool(processes.descendants(self._non_script_pids()))


def _cannot_start(command: Command, error: OSError) -> UserError:
    if error.errno == errno.E2BIG:
        return UserError(
            "The hyperparameters are too long for Linux to pass to a program, which allows "
            "128 KiB in one variable. Put large values in a channel."
        )
    return UserError(
        f"Cannot start {command.name}: {command.arguments[0]}: {error.strerror}. "
        "The program must be installed and executable."
    )
