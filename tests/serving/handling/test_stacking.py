"""Which functions have their rows joined, after a trial that a first batch brings about."""

import numpy as np
import pytest

from sagedock_serving.handling.stacking import RowPredictor


def rescale(x):
    return x / 255 if x.max() > 1 else x


def refusing(is_wrong):
    def function(x):
        if is_wrong(x):
            raise ValueError("not such an input")
        return 2 * x

    return function


def rows(*counts):
    random = np.random.default_rng(0)
    return [random.uniform(0.1, 0.9, (count, 2)) for count in counts]


def is_joined(function, inputs):
    predictor = RowPredictor(function)
    predictor.predict([each for each in inputs if predictor.group(each) is not None])
    return predictor.group(inputs[-1]) is not None


def test_a_model_that_refuses_a_batch_for_any_wrong_row_is_joined():
    assert is_joined(refusing(lambda x: (x < 0).any()), rows(2, 2))


@pytest.mark.parametrize("is_wrong", [lambda x: not x.any(), lambda x: x.max() < 0])
def test_a_neighbour_never_gets_a_refused_request_through(is_wrong):
    assert not is_joined(refusing(is_wrong), rows(2, 2))


def test_a_request_with_no_rows_does_not_empty_the_trial():
    assert not is_joined(lambda x: rescale(x) if len(x) else x, rows(0, 2, 2))


def test_nor_does_a_model_that_refuses_few_rows():
    assert not is_joined(lambda x: rescale(x) + 0 * x[2], rows(3, 3))


def test_a_small_column_is_not_hidden_by_a_large_one():
    def price_and_chance(x):
        return np.stack([1e6 + np.tanh(x[:, 0]), np.tanh(rescale(x)[:, 1])], axis=1)

    assert not is_joined(price_and_chance, rows(2, 2))


def test_a_model_with_a_memory_is_never_given_a_hostile_neighbour():
    seen = []

    def running_total(x):
        seen.extend(x.ravel())
        return x + sum(seen)

    assert not is_joined(running_total, rows(2, 2))
    assert all(0.1 < value < 0.9 for value in seen)


def test_rows_with_a_missing_text_are_joined():
    inputs = [np.array([[text, None]], object) for text in ("red", "yellow")]
    assert is_joined(lambda x: np.array([len(row[0]) for row in x]), inputs)
