"""Runs a job's hosts side by side, and stops them as the platform does."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from sagedock.containers import Instance, Launch, Runner
from sagedock.containers.logs import relayed
from sagedock_contract.errors import UserError
from sagedock_contract.status import TrainStatus, read_status

MAX_HOSTS = 64
STATUS_FILE = "status.json"
GRACE_SECONDS = 120
TOO_LONG = "Reached the longest allowed run"
# Our own images end together at once. Others may have to be stopped.
SECONDS_TO_FOLLOW_A_FAILURE = 30


def host_names(count: int) -> list[str]:
    """Name a job's hosts, sorted as text, as the platform sorts them."""
    if not 1 <= count <= MAX_HOSTS:
        raise UserError(f"A job cannot have {count} hosts. Give 1 to {MAX_HOSTS}.")
    return sorted(f"algo-{number}" for number in range(1, count + 1))


class Hosts:
    """The started hosts of one job, by name."""

    def __init__(self, launches: Mapping[str, Launch], instances: Mapping[str, Instance]) -> None:
        self._launches, self._instances = launches, instances
        self.exit_codes: dict[str, int] = {}
        """In the order in which they ended."""

    def status(self, host: str) -> TrainStatus | None:
        """What our `train` reports. None until it has started, and with another image's."""
        return read_status(self._launches[host].base / STATUS_FILE)

    def wait(self, until: Callable[[], bool]) -> bool:
        """Wait for all to end, or to follow one that failed. False if `until` comes first."""
        running = self._wait(lambda: until() or any(self.exit_codes.values()), math.inf)
        if running and not any(self.exit_codes.values()):
            return False
        self._wait(until, SECONDS_TO_FOLLOW_A_FAILURE)
        return True

    def stop(self, is_forced: Callable[[], bool], announce: Callable[[], None]) -> None:
        """Signal those that still run, and kill them when the grace is over or `is_forced`."""
        if running := self._wait(lambda: True, 0):
            announce()
        # A container's first process loses a signal that comes before it has a handler.
        starting = {host for host in running if not self.status(host)}
        for host in running:
            self._instances[host].terminate()

        def is_over() -> bool:
            for host in [host for host in starting if self.status(host)]:
                starting.remove(host)
                self._instances[host].terminate()
            return is_forced()

        for host in self._wait(is_over, GRACE_SECONDS):
            self._instances[host].kill()
        self._wait(lambda: False, math.inf)

    def _wait(self, until: Callable[[], bool], seconds: float) -> list[str]:
        """Return those that still run."""
        deadline = time.monotonic() + seconds
        while True:
            for host, instance in self._instances.items():
                if host not in self.exit_codes and (code := instance.wait(0)) is not None:
                    self.exit_codes[host] = code
            running = [host for host in self._instances if host not in self.exit_codes]
            if not running or until() or time.monotonic() > deadline:
                return running
            time.sleep(0.05)


@contextmanager
def started_hosts(
    runner: Runner,
    launches: Mapping[str, Launch],
    *,
    on_line: Callable[[str, bytes], None],
    echo: bool,
) -> Iterator[Hosts]:
    """Start the hosts on one network, and relay their logs. Leaving removes them."""
    several = len(launches) > 1
    with ExitStack() as stack:
        network = stack.enter_context(runner.private_network()) if several else None
        instances = {}
        for host, launch in launches.items():
            instance = runner.start(replace(launch, network=network, host_name=host))
            prefix = f"{host} | " if several else ""
            relay = relayed(instance, prefix=prefix, on_line=partial(on_line, host), echo=echo)
            instances[host] = stack.enter_context(relay)
        yield Hosts(launches, instances)
