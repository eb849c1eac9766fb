"""Puts the page together. It runs no script and loads nothing."""

import html
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sagedock_contract.text import printable
from sagedock_debugger.report import charts
from sagedock_debugger.report.curve import ThinnedSeries
from sagedock_debugger.report.summary import ReportSection, Summary
from sagedock_debugger.verdicts import Verdict

_ORDER = ("fired", "error", "not_evaluated", "passed")
_BANDS = "The line is the median. The bands hold 50%, 90% and all of the values."
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Training report</title>
<style>{style}</style>
</head>
<body>
<h1>Training report</h1>
{body}
</body>
</html>
"""


def render(verdicts: Sequence[Verdict], summary: Summary) -> str:
    def figures(
        section: ReportSection, draw: Callable[[Mapping[str, ThinnedSeries], list[int]], str]
    ) -> str:
        drawn = "".join(
            f"<figure><figcaption>{_text(name)}</figcaption>"
            f'<img alt="Chart by step" src="{draw(by_mode, marks(name))}"></figure>'
            for name, by_mode in section.by_tensor.items()
        )
        return f'<div class="figures">{drawn}</div>'

    def marks(name: str) -> list[int]:
        return [v.step for v in verdicts if v.tensor == name and v.step is not None]

    def bands(by_mode: Mapping[str, ThinnedSeries], steps: list[int]) -> str:
        return charts.distribution(_training(by_mode), steps)

    counts = ", ".join(f"{count:,} {mode}" for mode, count in summary.steps.items())
    curves, weights, activations = summary.curves, summary.weights, summary.activations
    parts = [
        f'<p class="note">{_text(f"Saved steps of {summary.worker}: {counts}")}</p>' * bool(counts),
        _findings(verdicts),
        _section("Losses and metrics", curves, "losses", figures(curves, charts.curves))
        + _note(curves, "A dashed line marks a finding, and a cross a NaN or infinity."),
        _section("Gradient norms by layer", summary.gradients, "gradients", _norms(summary)),
        _section("Weights", weights, "weights", figures(weights, bands)) + _note(weights, _BANDS),
        _section("Activations", activations, "relu_output", figures(activations, bands))
        + _note(activations, _BANDS),
    ]
    style = Path(__file__).with_name("style.css").read_text()
    return _PAGE.format(style=style, body="\n".join(parts))


def _text(text: str) -> str:
    return html.escape(printable(text))


def _training(by_mode: Mapping[str, ThinnedSeries]) -> ThinnedSeries:
    return by_mode.get("TRAIN") or next(iter(by_mode.values()))


def _findings(verdicts: Sequence[Verdict]) -> str:
    rows = "\n".join(
        f'<tr class="{verdict.status}"><td><b>{verdict.status.replace("_", " ")}</b></td>'
        f"<td>{_text(verdict.rule)}</td><td>{_text(verdict.message)}</td></tr>"
        for verdict in sorted(verdicts, key=lambda verdict: _ORDER.index(verdict.status))
    )
    return f'<h2>Findings</h2>\n<table class="findings">{rows}</table>'


def _section(title: str, section: ReportSection, collection: str, content: str) -> str:
    if not section.by_tensor:
        content = f'<p class="note">None were saved. Add the collection {collection}.</p>'
    if section.left_out:
        content += f'<p class="note">{len(section.left_out):,} more are not shown.</p>'
    return f"<h2>{title}</h2>\n{content}"


def _note(section: ReportSection, text: str) -> str:
    return f'<p class="note">{text}</p>' if section.by_tensor else ""


def _norms(summary: Summary) -> str:
    layers = {name: _training(by_mode) for name, by_mode in summary.gradients.by_tensor.items()}
    if not layers:
        return ""
    steps, norms = map(np.concatenate, zip(*(s.points() for s in layers.values()), strict=True))
    logarithms = np.log10(norms[np.isfinite(norms) & (norms > 0)])
    low, high = (logarithms.min(), logarithms.max()) if logarithms.size else (0, 0)
    exponents = float(np.floor(low)), float(np.floor(high) + 1)
    span = float(steps.min()), float(steps.max())
    rows = "\n".join(
        f"<tr><td>{_text(name)}</td>"
        f'<td class="strip" style="background:{charts.strip(curve, span, exponents)}"></td>'
        f"<td>{curve.points()[1][-1, 0]:.2e}</td></tr>"
        for name, curve in layers.items()
    )
    scale = ",".join(charts.colour(norm, exponents) for norm in np.logspace(*exponents, 9))
    return (
        f'<table class="norms"><tr><th></th><th><span>step {span[0]:.0f}</span>'
        f"<span>step {span[1]:.0f}</span></th><th>last</th></tr>{rows}</table>"
        f'<p class="note">L2 norm: 1e{exponents[0]:.0f} '
        f'<span class="scale" style="background:linear-gradient(90deg,{scale})"></span> '
        f"1e{exponents[1]:.0f}. Black is zero, and red is NaN or infinity.</p>"
    )
