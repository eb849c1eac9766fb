import math
import random
import struct
from xml.etree import ElementTree

import pytest

from sagedock.platform.jobs.axes import axis_between, axis_of
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.curves import Curve


def curve(*points):
    made = Curve()
    for point in points:
        made.add(*point)
    return made


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0.137, 0.52, 0.93], "0 0.2 0.4 0.6 0.8 1"),
        ([0.1, 0.3], "0.1 0.15 0.2 0.25 0.3"),
        ([-3, 7], "-4 -2 0 2 4 6 8"),
        ([0], "-1 -0.5 0 0.5 1"),
        ([900, 4, 0.5, 0.02], "0.01 0.1 1 10 100 1000"),
        ([1e-9, 1e-8, 1e-6], "1e-9 1e-8 1e-7 1e-6"),
        (range(1, 1001), "0 200 400 600 800 1000"),
        ([900, 1, 0.1, 0], "0 200 400 600 800 1000"),
    ],
)
def test_ticks_are_round_and_logarithmic_only_where_values_would_be_squashed(values, ticks):
    assert " ".join(text for _, text in axis_of(values).labels) == ticks


def test_any_finite_values_lie_on_their_axis_among_distinct_labels():
    chance = random.Random(0)
    for _ in range(500):
        any_float = struct.unpack("d", chance.randbytes(8))[0]
        pool = [any_float, math.nextafter(any_float, 0), 0, 5e-324, 1.79e308, -1.79e308, 0.1, 7]
        values = chance.choices(list(filter(math.isfinite, pool)), k=chance.randint(1, 4))
        axis = axis_of(values)
        assert all(0 <= axis.share(value) <= 1 + 1e-9 for value in values), values
        assert 2 <= len(axis.ticks) == len({text for _, text in axis.labels}) <= 8, values


def test_steps_have_whole_ticks():
    assert axis_between(1, 3, is_whole=True).labels == [(0, "1"), (0.5, "2"), (1, "3")]


def test_each_curve_starts_at_its_first_reading():
    curves = {"early": curve((40, 900), (340, 1)), "late": curve((9000, 10), (9600, 0.1))}
    chart = ElementTree.fromstring(line_charts({"loss": curves}))
    early, late = (
        [[float(number) for number in point.split(",")] for point in line.get("points").split()]
        for line in chart.iterfind(".//{*}polyline")
    )
    assert early[0][0] == late[0][0] == 56
    assert early[1][0] == (late[0][0] + late[1][0]) / 2
    assert early[1][1] == pytest.approx((late[0][1] + late[1][1]) / 2, abs=0.1)
    texts = {text.text for text in chart.iterfind(".//{*}text")}
    assert {"log scale", "minutes since the first reading", "early", "late"} <= texts
