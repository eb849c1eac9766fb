import dataclasses

import pytest

from sagedock_contract.runtime import limits
from sagedock_serving.front import sizing
from sagedock_serving.front.cards import Card
from sagedock_serving.front.sizing import Footprint
from sagedock_serving.settings import MIB, Settings

GIB = 1024 * MIB


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(limits, "cpu_count", lambda: 16)


def settings(**changes):
    return dataclasses.replace(Settings.from_environment(), **changes)


@pytest.mark.parametrize(
    ("peak", "lasting", "workers", "in_all_and_at_once"),
    [
        (600, 600, None, (3, 3)),
        (600, 20, None, (16, 2)),
        (1400, 20, None, (7, 1)),
        (1600, 20, None, (1, 1)),
        (1600, 20, 4, (4, 1)),
    ],
)
def test_a_load_needs_its_peak_and_a_worker_only_what_it_keeps(
    peak, lasting, workers, in_all_and_at_once
):
    footprint = Footprint(peak * MIB, lasting * MIB, 0)
    counts = sizing.affordable_workers(settings(workers=workers), 0, footprint, 2000 * MIB, [])
    assert (counts.needed, min(counts.at_once, counts.needed)) == in_all_and_at_once
    assert counts.extra == 0


@pytest.mark.parametrize(
    ("gib", "gpus", "host_gib", "changes", "needed_and_extra"),
    [
        (0.25, 1, 64, {}, (1, 15)),
        (2, 1, 64, {}, (1, 3)),
        (2, 2, 64, {}, (2, 6)),
        (5, 1, 64, {}, (1, 0)),
        (15, 4, 64, {}, (4, 0)),
        (0.25, 1, 4, {}, (1, 3)),
        (0.25, 1, 64, {"workers": 2}, (2, 0)),
        (0.25, 2, 64, {"multi_model": True}, (1, 0)),
        (0, 2, 64, {}, (2, 0)),
    ],
)
def test_extra_workers_fit_the_cores_half_of_each_card_and_the_host(
    gib, gpus, host_gib, changes, needed_and_extra
):
    footprint = Footprint(GIB, GIB, int(gib * GIB))
    cards = [Card(16 * GIB, 16 * GIB - footprint.gpu), *[Card(16 * GIB, 16 * GIB)] * (gpus - 1)]
    counts = sizing.affordable_workers(settings(**changes), gpus, footprint, host_gib * GIB, cards)
    assert counts[:2] == needed_and_extra


@pytest.mark.parametrize(
    ("cores", "gib", "changes", "needed_and_extra"),
    [
        (2, 64, {}, (2, 14)),
        (16, 64, {}, (16, 16)),
        (2, 1, {}, (2, 6)),
        (2, 64, {"workers": 3}, (3, 0)),
        (2, 64, {"multi_model": True}, (1, 0)),
    ],
)
def test_a_model_whose_calls_are_joined_gets_workers_to_fill_a_batch(
    monkeypatch, cores, gib, changes, needed_and_extra
):
    monkeypatch.setattr(limits, "cpu_count", lambda: cores)
    footprint = Footprint(100 * MIB, 100 * MIB, 0, joins=True)
    counts = sizing.affordable_workers(settings(**changes), 0, footprint, gib * GIB, [])
    assert counts[:2] == needed_and_extra
