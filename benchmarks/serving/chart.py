"""The README's chart, as SVG. It has a background of its own, so it reads on any page."""

import statistics
from collections.abc import Mapping
from html import escape

from benchmarks.serving.parts import PARTS, REAL_MODELS
from benchmarks.serving.results import Result
from benchmarks.serving.samples import figure
from benchmarks.serving.servers import SERVERS

# The part, the measure, the title and the unit. They are laid out in rows of two.
PANELS = [
    *(
        (part, "per_second", PARTS[part].title, "requests a second; more is better")
        for part in (*REAL_MODELS, "small")
    ),
    ("multi-model", "load_ms", "Loading one more model", "ms to its first answer; less is better"),
    ("multi-model", "mebibytes", "Memory for one more model", "MiB; less is better"),
]
MARGIN, PANEL_WIDTH, HEADING, ROW, LABELS, BARS = 18, 412, 44, 23, 152, 200
STYLE = """<style>
.page { fill: #fff; stroke: #d1d9e0 } text { fill: #1f2328 } .unit { fill: #59636e }
.ours { fill: #0969da } .peer { fill: #afb8c1 } .range { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
.page { fill: #0d1117; stroke: #3d444d } text { fill: #f0f6fc } .unit { fill: #9198a1 }
.ours { fill: #4493f8 } .peer { fill: #656c76 } .range { stroke: #f0f6fc }
}
</style>"""


def chart(results: Mapping[str, Result]) -> str | None:
    """None if nothing that it shows was measured."""
    panels = []
    for part, measure, heading, unit in PANELS:
        if part in results:
            bars = {name: results[part].samples.of(name, measure) for name in SERVERS}
            if bars := {name: values for name, values in bars.items() if values}:
                panels.append((heading, unit, bars))
    if not panels:
        return None
    groups, top = [], MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            place = f"translate({MARGIN + column * PANEL_WIDTH} {top})"
            groups.append(f'<g transform="{place}">\n{_panel(*panel)}\n</g>')
        top += HEADING + ROW * max(len(bars) for *_, bars in pair) + MARGIN
    width, height = 2 * (MARGIN + PANEL_WIDTH), top + MARGIN
    note = "Bars are medians of interleaved rounds, and lines their ranges."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" role="img">',
            "<title>sagedock beside AWS's toolkit on TorchServe, and mosec</title>",
            STYLE,
            f'<rect class="page" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="6"/>',
            *groups,
            _text(MARGIN, top + 2, note, 'class="unit"'),
            "</svg>\n",
        ]
    )


def _panel(heading: str, unit: str, bars: Mapping[str, list[float]]) -> str:
    longest = max(map(max, bars.values()))

    def x(value: float) -> float:
        return LABELS + (BARS * value / longest if value > 0 else 0)

    parts = [
        _text(0, 14, heading, 'font-size="14" font-weight="bold"'),
        _text(0, 31, unit, 'class="unit"'),
    ]
    for row, (name, values) in enumerate(bars.items()):
        server, y, median = SERVERS[name], HEADING + ROW * row, statistics.median(values)
        parts += [
            _text(LABELS - 8, y + 12, server.title, 'text-anchor="end"'),
            f'<rect class="{"ours" if server.ours else "peer"}" x="{LABELS}" y="{y}" '
            f'width="{max(x(median) - LABELS, 1):.1f}" height="16"/>',
            f'<path class="range" d="M{x(min(values)):.1f} {y + 8}H{x(max(values)):.1f}"/>',
            _text(x(max(values)) + 6, y + 12, figure(median)),
        ]
    return "\n".join(parts)


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'
