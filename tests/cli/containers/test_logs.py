from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from sagedock.containers import logs

words = st.tuples(st.sampled_from([b"0.125", b"loss=9e-05"]), st.sampled_from(b" \r\n"))


@given(st.lists(words, max_size=60), st.integers(1, 40))
def test_no_byte_is_lost_and_no_word_is_cut(pairs, size):
    data = b"".join(word + bytes([gap]) for word, gap in pairs)
    splitter = logs.LineSplitter()
    with patch.multiple(logs, LONGEST_REDRAWN_LINE=16, LONGEST_LINE=64):
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
        lines = [line for chunk in [*chunks, b""] for line in splitter.feed(chunk)]
    assert b"".join(lines) == data.replace(b"\n", b"")
    assert [word for line in lines for word in line.split()] == data.split()
    assert all(len(line) <= 64 + size for line in lines)
