"""Curves as SVG, which spares the host a plotting library and its NumPy."""

import math
from collections.abc import Mapping
from html import escape

from sagedock.platform.jobs.axes import axis_between, axis_of
from sagedock.platform.jobs.curves import Curve, Point

_TOP, _BOTTOM, _LEGEND = 36, 205, 262
_CHARACTER, _ROW = 7, 18
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("none", "7 3", "2 3")
_UNITS = ((3600, "hours"), (60, "minutes"), (1, "seconds"))


def line_charts(
    charts: Mapping[str, Mapping[str, Curve]], *, width: int = 840, by_step: bool = False
) -> str:
    """One panel for each title, with one line for each of its labels.

    Curves are over seconds, and each is drawn from its own first reading, or they are `by_step`.
    """
    panels, height = [], 0
    for title, curves in charts.items():
        legend, rows = _legend(curves, width)
        parts = "\n".join(_plot(title, curves, width, by_step) + legend)
        panels.append(f'<g transform="translate(0 {height})">\n{parts}\n</g>\n')
        height += _LEGEND + rows * _ROW
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{"".join(panels)}</svg>\n'
    )


def _plot(title: str, curves: Mapping[str, Curve], width: int, by_step: bool) -> list[str]:
    lines, caption = [curve.points for curve in curves.values()], "step"
    if not by_step:
        lines, caption = _since_first(lines)
    places, values = zip(*[point for line in lines for point in line] or [(0, 0)], strict=True)
    across, up = axis_between(min(places), max(places), is_whole=by_step), axis_of(values)
    left, right = max(56, 16 + _CHARACTER * max(len(text) for _, text in up.labels)), width - 24

    def x(share: float) -> float:
        return round(left + share * (right - left), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    middle, end = 'text-anchor="middle" fill="#555"', 'text-anchor="end" fill="#555"'
    parts = [
        _text(left, _TOP - 14, title, 'font-weight="bold" font-size="14"'),
        _text(x(0.5), _BOTTOM + 36, caption, middle),
    ]
    if up.is_logarithmic:
        parts.append(_text(right, _TOP - 14, "log scale", end))
    for share, text in up.labels:
        parts.append(f'<path d="M{left} {y(share)}H{right}" stroke="#ddd"/>')
        parts.append(_text(left - 8, y(share) + 4, text, end))
    for share, text in across.labels:
        parts.append(f'<path d="M{x(share)} {_BOTTOM}v5" stroke="#aaa"/>')
        parts.append(_text(x(share), _BOTTOM + 18, text, middle))
    for index, line in enumerate(lines):
        if points := [f"{x(across.share(at))},{y(up.share(value))}" for at, value in line]:
            parts += [
                f'<polyline points="{" ".join(points)}" fill="none" {_stroke(index)}/>',
                f'<circle transform="translate({points[-1]})" r="3" fill="{_colour(index)}"/>',
            ]
    return parts


def _since_first(lines: list[list[Point]]) -> tuple[list[list[Point]], str]:
    """The lines from time 0, in a unit that suits the longest, and the axis's caption."""
    longest = max((line[-1][0] - line[0][0] for line in lines if line), default=0)
    seconds, unit = next((each for each in _UNITS if longest > 3 * each[0]), _UNITS[-1])
    moved = [[((at - line[0][0]) / seconds, value) for at, value in line] for line in lines]
    return moved, f"{unit} since the first reading"


def _legend(curves: Mapping[str, Curve], width: int) -> tuple[list[str], int]:
    """The labels, in as many columns as fit, and the number of rows."""
    labels = [
        label + ("" if math.isfinite(curve.last) else f" (ends in {curve.last})")
        for label, curve in curves.items()
    ]
    column_width = 48 + _CHARACTER * max(map(len, labels), default=0)
    columns, parts = max(1, (width - 56) // column_width), []
    for index, label in enumerate(labels):
        x, y = 56 + index % columns * column_width, _LEGEND + index // columns * _ROW
        parts += [f'<path d="M{x} {y - 4}h20" {_stroke(index)}/>', _text(x + 26, y, label, "")]
    return (parts, math.ceil(len(labels) / columns)) if any(labels) else ([], 0)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _stroke(index: int) -> str:
    dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
    return f'stroke="{_colour(index)}" stroke-width="2" stroke-dasharray="{dashes}"'


def _text(x: float, y: float, text: str, attributes: str) -> str:
    printable = "".join(filter(str.isprintable, text))
    return f'<text x="{x}" y="{y}" {attributes}>{escape(printable)}</text>'
