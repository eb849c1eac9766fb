"""A handler can write anything on its worker's socket, and the front has to read it."""

import contextlib
import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_serving import protocol
from support.fuzzing import damaged

IDS = st.text(max_size=8)
HEADERS = st.lists(st.tuples(st.binary(), st.binary()), max_size=2)
REQUESTS = st.builds(protocol.HttpRequest, IDS, HEADERS, st.binary())
RESPONSES = st.builds(protocol.HttpResponse, st.integers(200, 599), HEADERS, st.binary())
MESSAGES = st.one_of(
    st.builds(protocol.JointBatch, st.lists(REQUESTS, max_size=3)),
    st.builds(protocol.SerialBatch, st.lists(REQUESTS, max_size=3), st.floats(0, 1e9)),
    st.builds(protocol.Skipped, st.floats(0, 1e9)),
    st.builds(protocol.RequestAnswer, IDS, RESPONSES, st.booleans()),
    st.builds(protocol.Chunk, IDS, st.binary()),
    st.builds(protocol.End, IDS, st.none() | st.integers(400, 599)),
    st.builds(protocol.LoadFailed, st.integers(400, 599), st.text()),
    st.builds(protocol.Cancel, IDS),
)


def framed(payload):
    return len(payload).to_bytes(4) + payload


def with_nested_surplus(depth):
    return framed(b"\x93\xa6Cancel\xa0" + b"\x91" * depth + b"\xc0")


def test_a_surplus_field_is_refused_without_being_walked():
    with pytest.raises(msgspec.DecodeError):
        list(protocol.FrameReader().feed(with_nested_surplus(50_000)))


@given(st.lists(MESSAGES, max_size=4), st.lists(st.integers(0, 200)))
def test_messages_survive_wherever_their_stream_is_cut(messages, cuts):
    stream = b"".join(map(protocol.frame, messages))
    reader = protocol.FrameReader()
    chunks = (stream[start:stop] for start, stop in itertools.pairwise([0, *sorted(cuts), None]))
    assert [message for chunk in chunks for message in reader.feed(chunk)] == messages


@given(
    MESSAGES,
    st.binary()
    | damaged(MESSAGES.map(protocol.frame))
    | damaged(MESSAGES.map(msgspec.msgpack.encode)).map(framed)
    | st.integers(0, 50_000).map(with_nested_surplus),
)
def test_damage_spares_what_came_before_and_raises_only_what_the_front_catches(sound, rest):
    received = []
    with contextlib.suppress(msgspec.DecodeError):
        received.extend(protocol.FrameReader().feed(protocol.frame(sound) + rest))
    assert received[0] == sound
    assert all(isinstance(message, protocol.Message) for message in received)
