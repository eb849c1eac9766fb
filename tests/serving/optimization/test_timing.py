"""Noise neither makes an engine seem faster nor hides one that is."""

import random

import pytest

from sagedock_serving.optimization import timing


@pytest.mark.parametrize(("gain", "fewest", "most"), [(1, 0, 2), (1.03, 0, 4), (1.4, 190, 200)])
def test_only_a_real_gain_wins_on_a_noisy_machine(monkeypatch, gain, fewest, most):
    draw, machine = random.Random(0), {"now": 0, "slowness": 1}
    monkeypatch.setattr(timing.time, "process_time", lambda: machine["now"])

    def taking(seconds):
        def run():
            # The load drifts, each call jitters, and a few take three times as long.
            machine["slowness"] = min(3, max(1, machine["slowness"] + draw.gauss(0, 0.1)))
            disturbance = draw.uniform(0.95, 1.05) * (3 if draw.random() < 0.03 else 1)
            machine["now"] += seconds * machine["slowness"] * disturbance

        return run

    races = (timing.race([taking(gain), taking(1)]) for _ in range(200))
    assert fewest <= sum(timing.is_clearly_faster(*times, 1.1) for times in races) <= most
