"""Counts the answers in JSON of any size, a piece at a time and without parsing its values."""

import re
from collections.abc import Iterable, Iterator

# What stands for a string: the key of TensorFlow Serving's answers, that of pandas' column names, a
# row's number, or any other.
_PREDICTIONS, _COLUMNS, _NUMBER, _OTHER = b"P", b"C", b"N", b"S"
_KEYS = {b"predictions": _PREDICTIONS, b"columns": _COLUMNS}
_KEPT_OF_A_STRING = 16
_TOKEN = re.compile(rb"[\[\]{}]|[^\[\]{}]+")


def count(pieces: Iterable[bytes], expected: int) -> int:
    """The number of answers in one or more lists or objects.

    Several values are an answer each, and so is each item of one list. An object holds as many
    answers as its `predictions`, or else as its list that fits best. With no list, it is one.
    """
    values, longest, fits, predictions = 0, -1, False, -1
    for length, key in _lists(_outlines(pieces)):
        if length < 0:
            values += 1
        elif key != _COLUMNS:
            longest, fits = max(longest, length), fits or length == expected
            predictions = length if key == _PREDICTIONS else predictions
    if values != 1 or longest < 0:
        return values
    return predictions if predictions >= 0 else expected if fits else longest


def _lists(outlines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """The length and key of each list that is in no other, and -1 after each outermost value.

    An object whose keys are numbers, as pandas writes a column, counts as a list.
    """
    depth = list_depth = commas = 0
    is_filled = object_opened = False
    key = b""
    for token in (token for outline in outlines for token in _TOKEN.findall(outline)):
        if token in (b"[", b"{"):
            depth, is_filled = depth + 1, True
            if not list_depth and token == b"[":
                list_depth, commas, is_filled = depth, 0, False
            object_opened = not list_depth
        elif token in (b"]", b"}"):
            if depth == list_depth:
                yield commas + is_filled, key if depth == 2 else b""
                list_depth = 0
            depth, object_opened = depth - 1, False
            if not depth:
                yield -1, b""
        else:
            if object_opened and token.startswith(_NUMBER):
                list_depth, commas = depth, 0
            object_opened, is_filled = False, True
            if depth == list_depth:
                commas += token.count(b",")
            elif depth == 1 and token != b":":
                key = token.rstrip(b":")[-1:]


def _outlines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The text with no white space, and with a letter for each string."""
    carried = b""
    for piece in pieces:
        text = (carried + piece).replace(b"\\\\", b"_").replace(b'\\"', b"_")
        backslash = b"\\" * text.endswith(b"\\")
        parts = text.removesuffix(backslash).split(b'"')
        unclosed = b"" if len(parts) % 2 else b'"' + parts.pop()[:_KEPT_OF_A_STRING].rstrip(b"\\")
        carried = unclosed + backslash
        parts[1::2] = [
            _KEYS.get(string) or (_NUMBER if string.isdigit() else _OTHER) for string in parts[1::2]
        ]
        yield b"".join(parts).translate(None, b" \t\r\n")
