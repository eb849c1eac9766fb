"""A log's lines as a terminal would have left them: coloured, and each progress bar drawn once."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from sagedock.containers.logs import LONGEST_REDRAWN_LINE
from sagedock.service.state.logs import Line

if TYPE_CHECKING:
    from rich.style import Style
    from rich.text import Text

# Its group is a code that sets a style. Links, titles and the cursor's moves are dropped.
_ESCAPE = re.compile(
    r"(\x1b\[[0-9;]{0,64}m)"
    r"|\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07?|[ -/]*[0-~])?|[\x00-\x07\x0b\x0c\x0e-\x1f]"
)
_STYLE = re.compile(r"(\x1b\[[0-9;]*m)")
_CURSOR_UP = re.compile(r"\x1b\[\d*A")
_ATTRIBUTES = ("bold", "dim", "italic", "underline")


class Span(NamedTuple):
    text: str
    classes: str
    """Of style.css, since the page's policy forbids inline styles."""


class ShownLine(NamedTuple):
    stream: str
    spans: list[Span]


def render(lines: Iterable[Line]) -> list[ShownLine]:
    """A style lasts into the later lines of its own stream."""
    from rich.ansi import AnsiDecoder

    decoders: dict[str, AnsiDecoder] = defaultdict(AnsiDecoder)
    shown: list[ShownLine] = []
    unfinished: dict[str, int] = {}
    for _, message, stream in lines:
        line = ShownLine(stream, _spans(decoders[stream].decode_line(_last_drawn(message))))
        place = unfinished.pop(stream, None)
        if place is None or "\r" not in message:
            place = len(shown)
        shown[place : place + 1] = [line]
        if _is_redrawn_later(message):
            unfinished[stream] = place
    return shown


def _is_redrawn_later(message: str) -> bool:
    """Whether it is one of nested bars, or a bar that was stored in parts for its length."""
    was_cut = message.endswith("\r") and len(message.encode()) > LONGEST_REDRAWN_LINE // 2
    return was_cut or bool(_CURSOR_UP.search(message))


def _last_drawn(message: str) -> str:
    """The text after the last carriage return that has any, with the styles around it."""
    frames = _ESCAPE.sub(r"\1", message).split("\r")
    last = len(frames) - 1
    while last and not _STYLE.sub("", frames[last]).strip(" \b"):
        last -= 1
    before, after = (_STYLE.findall("".join(each)) for each in (frames[:last], frames[last + 1 :]))
    return "".join([*before[-8:], _overtyped(frames[last]), *after])


def _overtyped(frame: str) -> str:
    """Apply backspaces. One only moves the cursor, so text stays until it is written over."""
    if "\b" not in frame:
        return frame
    cells: list[str] = []
    cursor, styles = 0, ""
    for token in re.findall(r"(?s)\x1b\[[0-9;]*m|.", frame):
        if token == "\b":
            cursor = max(0, cursor - 1)
        elif token.startswith("\x1b"):
            styles += token
        else:
            cells[cursor : cursor + 1] = [styles + token]
            cursor, styles = cursor + 1, ""
    return "".join(cells) + styles


def _spans(text: "Text") -> list[Span]:
    plain, spans, done = text.plain, [], 0
    for start, end, style in text.spans:
        assert not isinstance(style, str)
        spans += [Span(plain[done:start], ""), Span(plain[start:end], _classes(style))]
        done = end
    return [span for span in (*spans, Span(plain[done:], "")) if span.text]


def _classes(style: "Style") -> str:
    """Any colour becomes the nearest of the sixteen."""
    from rich.color import ColorSystem

    colours = [
        f"{layer}{colour.downgrade(ColorSystem.STANDARD).number}"
        for layer, colour in (("fg", style.color), ("bg", style.bgcolor))
        if colour and not colour.is_default
    ]
    return " ".join([*colours, *(name for name in _ATTRIBUTES if getattr(style, name))])
