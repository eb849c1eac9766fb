"""Ends the hosts of commands that died, each through the runner that took its lease."""

from collections.abc import Sequence
from pathlib import Path

from sagedock.containers.options import RUNNERS
from sagedock.events import ThreadPool, progress
from sagedock.storage.leases import Lease

_RUNNER_OF = {kind: runner for runner in RUNNERS.values() for kind in runner.lease_kinds}


class AbandonedHosts:
    """The programs and networks among abandoned leases. Each host is known by its `Launch.base`."""

    def __init__(self, found: Sequence[Lease]) -> None:
        """Pick them out. Raises UserError if any is out of reach, since it may still write."""
        for runner in RUNNERS.values():
            if its_own := [each for each in found if each.kind in runner.lease_kinds]:
                runner.require_within_reach(its_own)
        self._networks = [each for each in found if each.kind == "network"]
        self._programs = [each for each in found if each.kind in _RUNNER_OF.keys() - {"network"}]

    def running(self) -> set[Path]:
        return {
            Path(each.facts["base"])
            for each in self._programs
            if "base" in each.facts and _RUNNER_OF[each.kind].is_running(each)
        }

    def end(self, grace_seconds: int) -> dict[Path, int | None]:
        """Stop and remove them all. Returns each host's exit code, or None if it is not known."""

        def end(lease: Lease) -> int | None:
            return _RUNNER_OF[lease.kind].end(lease, grace_seconds)

        codes = []
        if self._programs:
            with (
                progress(f"Stopping what still runs, which has {grace_seconds} s to save its work"),
                ThreadPool(len(self._programs)) as pool,
            ):
                codes = list(zip(self._programs, pool.map(end, self._programs), strict=True))
        for network in self._networks:
            end(network)
        return {Path(each.facts["base"]): code for each, code in codes if "base" in each.facts}
