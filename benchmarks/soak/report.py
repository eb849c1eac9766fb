"""What a soak found, as text."""

from collections.abc import Iterator, Sequence

from benchmarks.soak import faults, shutdown
from benchmarks.soak.endpoint import Outcome
from benchmarks.soak.ledger import Promise
from benchmarks.soak.resources import MIB
from benchmarks.soak.session import GOOD

_EXAMPLES = 5


def of_endpoint(outcome: Outcome) -> str:
    requests = sum(tally.requests for tally in outcome.ledger.tallies.values())
    lines = [
        f"{outcome.endpoint}: {requests:,} requests in {outcome.seconds:.0f} s, "
        f"mean batch {outcome.mean_batch:.1f}, slowest ping {outcome.ledger.slowest_ping:.2f} s, "
        f"{outcome.in_flight_at_sigterm} in flight at SIGTERM"
    ]
    if (before := outcome.before) and (after := outcome.after):
        memory = ", ".join(
            f"{role} {size / MIB:.0f} -> {after.memory.get(role, 0) / MIB:.0f}"
            for role, size in sorted(before.memory.items())
        )
        lines.append(
            f"  processes {before.processes.total()} -> {after.processes.total()}, "
            f"descriptors {before.descriptors} -> {after.descriptors}, "
            f"files {before.files} -> {after.files}, MiB: {memory}"
        )
    return "\n".join(lines)


def of_all(outcomes: Sequence[Outcome]) -> str:
    return "\n".join(["", *_counts(outcomes), "", *_verdicts(outcomes)])


def _counts(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield f"{'Fault':22}{'Times':>8}{'Requests':>11}{'Refused':>9}{'Collateral':>12}"
    for kind in (GOOD, *(fault.name for fault in faults.FAULTS), shutdown.KIND):
        tallies = [outcome.ledger.tallies[kind] for outcome in outcomes]
        yield (
            f"{kind:22}{sum(tally.times for tally in tallies):>8,}"
            f"{sum(tally.requests for tally in tallies):>11,}"
            f"{sum(tally.refused for tally in tallies):>9,}"
            f"{sum(tally.collateral for tally in tallies):>12,}"
        )
    yield "Refused: the fault's own requests that failed as expected."
    yield "Collateral: other requests that failed because a worker was killed or memory ran out."


def _verdicts(outcomes: Sequence[Outcome]) -> Iterator[str]:
    # A soak that could not go on has not tested the other promises.
    unbroken = "kept" if all(outcome.finished for outcome in outcomes) else "unknown"
    for promise in Promise:
        breaches = [
            f"{outcome.endpoint}: {evidence}"
            for outcome in outcomes
            for evidence in outcome.ledger.broken.get(promise, ())
        ]
        yield f"BROKEN  {promise}: {len(breaches):,}" if breaches else f"{unbroken:8}{promise}"
        yield from (f"  {breach}" for breach in breaches[:_EXAMPLES])
