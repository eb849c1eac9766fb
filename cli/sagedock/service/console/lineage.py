"""What made a record and what uses it, by their names and by the addresses that they share."""

import math
from collections.abc import Iterable, Sequence

from sagedock.service.console.summaries import RecordSummary
from sagedock.service.sagemaker import kinds


def related(
    one: RecordSummary, everything: Sequence[RecordSummary]
) -> dict[str, list[RecordSummary]]:
    """The records under each heading that has any, newest first."""
    page = one.page
    others = {each.page: each for each in everything}
    others.pop(page, None)
    # A run only notes addresses, which its job reads and writes.
    workers = [each for each in others.values() if each.kind is not kinds.TRIAL_COMPONENT]
    memberships = [(m.stands_for or m.page, whole) for m in everything for whole in m.part_of]

    def at(pages: Iterable[str]) -> list[RecordSummary]:
        return [others[each] for each in pages if each in others]

    found = {
        "Made by": [each for each in others.values() if page in each.made],
        "Part of": at(whole for member, whole in memberships if member == page),
        "Uses": at(one.uses) + _writers(one, workers),
        "Used by": [each for each in others.values() if page in each.uses] + _readers(one, workers),
        "Holds": at(member for member, whole in memberships if whole == page),
    }
    return {
        heading: sorted(set(members), key=lambda each: each.created, reverse=True)
        for heading, members in found.items()
        if members
    }


def _writers(reader: RecordSummary, others: Sequence[RecordSummary]) -> list[RecordSummary]:
    """For each address that it reads, the last job to have written there before it."""
    latest: dict[str, RecordSummary] = {}
    if not reader.inputs:
        return []
    for other in sorted(others, key=lambda each: each.created):
        if other.created <= _read_at(reader):
            latest |= {written: other for _, written in _written(other) if _reads(reader, written)}
    return list(latest.values())


def _readers(writer: RecordSummary, others: Sequence[RecordSummary]) -> list[RecordSummary]:
    """Those that read what it wrote, before another job wrote to the same address."""
    later = [each for each in others if _read_at(each) >= writer.created]
    readers = []
    for _, written in _written(writer):
        rewrites = (
            each.created
            for each in later
            if any(_folder(address) == _folder(written) for _, address in _written(each))
        )
        until = min(rewrites, default=math.inf)
        readers += [each for each in later if _read_at(each) <= until and _reads(each, written)]
    return readers


def _written(job: RecordSummary) -> list[tuple[str, str]]:
    return [] if job.status == "Failed" else job.outputs


def _read_at(reader: RecordSummary) -> float:
    return reader.deployed or reader.created


def _reads(reader: RecordSummary, written: str) -> bool:
    output = _folder(written)
    inputs = (_folder(address) for _, address in reader.inputs)
    return any(each.startswith(output) or output.startswith(each) for each in inputs)


def _folder(address: str) -> str:
    return address.rstrip("/") + "/"
