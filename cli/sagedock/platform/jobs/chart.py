"""Curves over time as SVG, which spares the host a plotting library and its NumPy."""

import math
from collections.abc import Mapping
from html import escape

from sagedock.platform.jobs.curves import Curve

WIDTH, HEIGHT = 840, 240
LEFT, RIGHT, TOP, BOTTOM = 80, 630, 36, 205
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def line_charts(charts: Mapping[str, Mapping[str, Curve]]) -> str:
    """One panel for each title, with one line for each of its labels."""
    panels = "\n".join(
        f'<g transform="translate(0 {index * HEIGHT})">\n{_panel(title, curves)}\n</g>'
        for index, (title, curves) in enumerate(charts.items())
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{len(charts) * HEIGHT}" '
        'font-family="sans-serif" font-size="12">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{panels}\n</svg>\n'
    )


def _panel(title: str, curves: Mapping[str, Curve]) -> str:
    lines = {label: curve.points for label, curve in curves.items()}
    drawn = [point for line in lines.values() for point in line]
    times, values = zip(*drawn or [(0, 0)], strict=True)
    end, low, high = max(times) or 1, min(values), max(values)
    if low == high:
        margin = abs(low) / 10 or 1
        low, high = low - margin, high + margin

    parts = [_text(LEFT, TOP - 14, title, 'font-weight="bold" font-size="14"')]
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = LEFT + share * (RIGHT - LEFT), BOTTOM - share * (BOTTOM - TOP)
        parts += [
            f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>',
            _text(LEFT - 8, y + 4, f"{low + share * (high - low):.4g}", 'text-anchor="end"'),
            _text(x, BOTTOM + 18, f"{share * end:.4g} s", 'text-anchor="middle"'),
        ]
    for index, (label, curve) in enumerate(curves.items()):
        colour = COLOURS[index % len(COLOURS)]
        ending = "" if math.isfinite(curve.last) else f" (ends in {curve.last})"
        parts.append(_text(RIGHT + 12, TOP + 4 + 16 * index, label + ending, f'fill="{colour}"'))
        points = [
            f"{LEFT + seconds / end * (RIGHT - LEFT):.1f},"
            f"{BOTTOM - (value - low) / (high - low) * (BOTTOM - TOP):.1f}"
            for seconds, value in lines[label]
        ]
        if not points:
            continue
        line = " ".join(points)
        parts += [
            f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>',
            f'<circle transform="translate({points[-1]})" r="3" fill="{colour}"/>',
        ]
    return "\n".join(parts)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    printable = "".join(filter(str.isprintable, text))
    return f'<text x="{x}" y="{y}" {attributes}>{escape(printable)}</text>'
