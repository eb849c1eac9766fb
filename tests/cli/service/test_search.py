"""How a tuning job chooses its trials."""

import statistics

import pytest

from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker.tuning.search import Search


def search(low, high, scale="Auto", kind="Continuous", strategy="Random", budget=30):
    bounds = {"Name": "x", "MinValue": str(low), "MaxValue": str(high), "ScalingType": scale}
    return Search(
        {
            "Strategy": strategy,
            "ParameterRanges": {f"{kind}ParameterRanges": [bounds]},
            "ResourceLimits": {"MaxNumberOfTrainingJobs": budget},
        }
    )


@pytest.mark.parametrize(
    ("bounds", "middle"),
    [
        ((0.0001, 1, "Linear"), (0.4, 0.6)),
        ((0.0001, 1, "Logarithmic"), (0.003, 0.03)),
        ((0.0001, 1, "Auto"), (0.003, 0.03)),
        ((1, 9, "Auto"), (4, 6)),
        ((0, 0.9999, "ReverseLogarithmic"), (0.97, 0.997)),
        ((1, 10_000, "Logarithmic", "Integer"), (25, 300)),
    ],
)
def test_a_scale_spreads_its_values(bounds, middle):
    read = int if "Integer" in bounds else float
    values = [read(search(*bounds).suggest(number, 1, [])["x"]) for number in range(200)]
    assert bounds[0] <= min(values) <= max(values) <= bounds[1]
    assert middle[0] < statistics.median(values) < middle[1]


@pytest.mark.parametrize("kind", ["Continuous", "Integer"])
def test_bayesian_search_closes_in_where_random_search_does_not(kind):
    def late_distance(strategy):
        scored = []
        for number in range(40):
            values = search(0, 1000, "Linear", kind, strategy).suggest(number, 1, scored)
            scored.append((values, -abs(float(values["x"]) - 700)))
        return -statistics.median(score for _, score in scored[20:])

    assert late_distance("Bayesian") < late_distance("Random") / 2


def test_the_seed_decides_the_trials():
    first, again, other = (search(0, 1).suggest(0, seed, []) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 1), "the lower one first"),
        (("a", 1), "must be numbers"),
        ((0.5, 2, "Auto", "Integer"), "whole numbers"),
        ((0, 1, "Logarithmic"), "above 0"),
        ((0, 1, "ReverseLogarithmic"), "below 1"),
        ((0, 1, "Auto", "Continuous", "Grid"), "only categorical"),
        ((0, 1, "Auto", "Continuous", "Hyperband"), "Hyperband"),
    ],
)
def test_what_cannot_be_searched_is_refused(arguments, message):
    with pytest.raises(ServiceError, match=message):
        search(*arguments)
