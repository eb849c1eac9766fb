import random

import pytest

from sagedock.service.console.terminal import render
from sagedock.service.state.logs import Line


def shown(*messages, streams="a"):
    lines = [Line(n, text, streams[n % len(streams)]) for n, text in enumerate(messages)]
    return [line.spans for line in render(lines)]


@pytest.mark.parametrize(
    ("messages", "texts"),
    [
        (["\r10%\r100%"], ["100%"]),
        (["windows\r", "lines\r"], ["windows", "lines"]),
        (["done\r    \r\x1b[0m"], ["done"]),
        (["1/2 loss: 9\b\b\b\b\b\b\b\b\b\b\b\r2/2 loss: 1\b\b"], ["2/2 loss: 1"]),
        (["wait -\b|\bover"], ["wait over"]),
        (["\x1b[?25l\x1b[2K\x1b(Bplain\ttext\x07"], ["plain\ttext"]),
        (["\x1b]8;;https://example.com\x1b\\label\x1b]8;;\x1b\\"], ["label"]),
        (["\router", "\r1/3\x1b[A", "\r2/3\x1b[A", "\r3/3\x1b[A", "end"], ["outer", "3/3", "end"]),
        (["\r1%" * 30_000 + "\r", "2%\r100%"], ["100%"]),
    ],
)
def test_lines_are_shown_as_they_last_stood(messages, texts):
    assert ["".join(span.text for span in line) for line in shown(*messages)] == texts


def test_a_style_lasts_until_its_own_stream_ends_it():
    messages = "\x1b[1;31mred", "other", "still\x1b[0m plain", "\x1b[38;2;0;170;0;44m1\r2"
    assert shown(*messages, streams="ab") == [
        [("red", "fg1 bold")],
        [("other", "")],
        [("still", "fg1 bold"), (" plain", "")],
        [("2", "fg2 bg4")],
    ]


def test_any_output_is_shown_with_no_control_character():
    chance = random.Random(0)
    pieces = [*"\x1b\r\b\x07[];m5²x", "\x1b[", "\x1b[38;5;", "\x1b[48;2;", "999", "9" * 5000, "1m"]
    for _ in range(2000):
        [line] = shown("".join(chance.choices(pieces, k=chance.randint(1, 10))))
        assert all(span.text.isprintable() and "None" not in span.classes for span in line)
