"""Which differences between two whole answers count as none."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_serving.optimization.answers import agree
from sagedock_serving.protocol import HttpResponse


def same(one, other):
    return agree(HttpResponse(200, [], one), HttpResponse(200, [], other), 1e-4)


def npy(*values):
    np.save(stream := io.BytesIO(), np.array(values))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("one", "other", "verdict"),
    [
        (b"[1.0000001, 2e-05]", b"[1.0, 2.1e-05]", True),
        (b'{"score": 0.123}', b'{"score": 0.124}', True),
        (b'{"score": 0.1}', b'{"score": 0.2}', False),
        (b"[1.5e-07]", b"[9.5e-07]", False),
        (b'{"class": 100000}', b'{"class": 100001}', False),
        (b'["cat", 0.5]', b'["dog", 0.5]', False),
        (b"[0.5]", b"[0.5, 0.5]", False),
        (b"[0.5]", b"[NaN]", False),
        (npy(1.0, 2.0), npy(1.0, 2.00001), True),
        (npy(1.0, 2.0), npy(1.0, 2.01), False),
        (npy(100_000), npy(100_001), False),
        (npy(1.0), b"", False),
    ],
)
def test_only_fractions_may_differ_and_only_a_little(one, other, verdict):
    assert same(one, other) == verdict


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.binary())
def test_noise_passes_and_a_real_change_does_not(values, rest):
    def body(numbers):
        return json.dumps(numbers).encode() + b" " + rest

    scale = max(1, *map(abs, values))
    assert same(body(values), body([value * (1 + 1e-6) for value in values]))
    assert not same(body(values), body([values[0] + scale, *values[1:]]))
