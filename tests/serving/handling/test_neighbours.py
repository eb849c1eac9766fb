import numpy as np
import pytest

from sagedock_serving.handling.neighbours import hostile_neighbours

KINDS = ["?", "u1", "i1", "i8", "u8", "f2", "f4", "f8", "c8", "U3", "S3"]


@pytest.mark.parametrize(
    "array",
    [
        *(np.array([[1, 0, 100]]).astype(kind) for kind in KINDS),
        np.array([["red", 1.5, True]], object),
        np.float16([[np.nan, np.inf, 0.5]]),
    ],
    ids=lambda array: array.dtype.str,
)
def test_neighbours_can_be_joined_to_an_array_and_differ_from_one_another(array):
    neighbours = list(hostile_neighbours(array))
    assert {(each.dtype, each.shape) for each in neighbours} == {(array.dtype, array.shape)}
    assert len({repr(each.tolist()) for each in neighbours}) >= 3
