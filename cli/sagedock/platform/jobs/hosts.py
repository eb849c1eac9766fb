"""Runs a job's hosts side by side, and stops them as the platform does."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from sagedock.containers import Instance, Launch, Runner
from sagedock.containers.logs import relayed
from sagedock.events import say

GRACE_SECONDS = 120
# Our own images end together at once. Others may need a push.
SECONDS_TO_FOLLOW_A_FAILURE = 30


class StopRequest:
    """Any thread may ask the job to stop. The first reason stands."""

    def __init__(self) -> None:
        self.reason = ""
        self.by_signal = False
        self.forced = False

    def ask(self, reason: str) -> None:
        self.reason = self.reason or reason

    @contextmanager
    def on_interrupts(self) -> Iterator[None]:
        """Ctrl-C asks, and a second one forces. So does any signal that would interrupt."""

        def interrupt(*_: object) -> None:
            self.forced, self.by_signal = self.by_signal, True
            self.ask("Stopped by the user")

        numbers = [
            number
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if signal.getsignal(number) is signal.default_int_handler
            and threading.current_thread() is threading.main_thread()
        ]
        for number in numbers:
            signal.signal(number, interrupt)
        try:
            yield
        finally:
            for number in numbers:
                signal.signal(number, signal.default_int_handler)


@dataclass(frozen=True)
class Ending:
    exit_codes: dict[str, int]
    """By host, in the order in which they ended."""
    cut_short: bool
    """Whether a stop request or the time limit ended them."""


def run_hosts(
    runner: Runner,
    launches: Mapping[str, Launch],
    stop: StopRequest,
    *,
    seconds: float,
    on_line: Callable[[str, bytes], None],
    echo: bool,
) -> Ending:
    several = len(launches) > 1
    with ExitStack() as stack:
        network = stack.enter_context(runner.private_network()) if several else None
        instances = {}
        for host, launch in launches.items():
            instance = runner.start(replace(launch, network=network, host_name=host))
            prefix = f"{host} | " if several else ""
            relay = relayed(instance, prefix=prefix, on_line=partial(on_line, host), echo=echo)
            instances[host] = stack.enter_context(relay)
        return _await_ending(instances, stop, time.monotonic() + seconds)


def _await_ending(instances: dict[str, Instance], stop: StopRequest, limit: float) -> Ending:
    codes: dict[str, int] = {}

    def wait_while(patient: Callable[[], bool], deadline: float) -> list[Instance]:
        """Return those that still run."""
        while True:
            for host, instance in instances.items():
                if host not in codes and (code := instance.wait(0)) is not None:
                    codes[host] = code
            running = [instance for host, instance in instances.items() if host not in codes]
            if not running or not patient() or time.monotonic() > deadline:
                return running
            time.sleep(0.05)

    running = wait_while(lambda: not stop.reason and not any(codes.values()), limit)
    cut_short = bool(running) and not any(codes.values())
    if not cut_short:
        running = wait_while(
            lambda: not stop.reason, time.monotonic() + SECONDS_TO_FOLLOW_A_FAILURE
        )
    if running:
        hint = " Ctrl-C again kills it." if stop.by_signal else ""
        say(f"Stopping the job, which has {GRACE_SECONDS} s to save its work.{hint}")
    for instance in running:
        instance.terminate()
    for instance in wait_while(lambda: not stop.forced, time.monotonic() + GRACE_SECONDS):
        instance.kill()
    wait_while(lambda: True, math.inf)
    return Ending(codes, cut_short)
