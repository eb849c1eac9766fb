"""How many workers may be busy, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from sagedock_serving.front import admission


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(admission, "time", clock)
    return clock


@pytest.fixture
def gate(clock):
    return admission.Admission(2)


def burst(gate, clock, count, seconds, size=100):
    """Run requests that share two cores on 16 workers. Returns how many ran in each round."""
    rounds = []
    while count:
        busy = 0
        while busy < min(count, 16) and gate.room(size) > 0:
            gate.begin(busy, size)
            busy += 1
        clock.now += seconds * max(1, busy / 2)
        count -= busy
        for worker in range(busy):
            gate.end(worker, others_wait=count > 0)
        rounds.append(busy)
    return rounds


@pytest.mark.parametrize("size", [0, 100])
def test_quick_requests_soon_get_every_worker(gate, clock, size):
    assert set(burst(gate, clock, 16 * 500, 0.02, size)[4:]) == {16}


@pytest.mark.parametrize("seconds", [2.5, 100])
def test_slow_requests_run_as_they_would_on_a_plain_model(gate, clock, seconds):
    assert burst(gate, clock, 16, seconds) == [2] * 8


def test_a_lone_callers_quick_requests_prove_nothing(gate, clock):
    for _ in range(100):
        burst(gate, clock, 1, 0.001)
    assert burst(gate, clock, 16, 10) == [2] * 8


@pytest.mark.parametrize(("pause", "size"), [(3, 100), (0, 100_000)])
def test_nor_does_a_crowd_for_later_or_larger_ones(gate, clock, pause, size):
    burst(gate, clock, 100, 0.001)
    clock.now += pause
    assert burst(gate, clock, 16, 10, size) == [2] * 8


def test_slow_requests_that_pass_for_quick_ones_do_so_only_once(gate, clock):
    burst(gate, clock, 100, 0.001)
    assert burst(gate, clock, 32, 10) == [16] + [2] * 8


def test_slow_requests_do_not_pile_up_among_quick_ones(gate, clock):
    for slow, is_open in (("first", True), ("second", False)):
        gate.begin(slow, 100)
        clock.now += 3
        for _ in range(20):
            gate.begin("quick", 100)
            gate.end("quick", others_wait=True)
        assert (gate.room(100) > 2) == is_open
    assert gate.room(100) == 0
    gate.forget("first")
    assert gate.room(100) > 2
