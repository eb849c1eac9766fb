"""Charts as images within the page. They hold numbers and modes, never a user's text."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sagedock_debugger.report.curve import ThinnedSeries
from sagedock_debugger.trial import Array

COLOURS = {"TRAIN": "#0072b2", "EVAL": "#e69f00", "PREDICT": "#009e73", "GLOBAL": "#555555"}
ALARM = "#c0262d"
STRIP_CELLS = 60
_LARGEST = 1e300  # Beyond it, the arithmetic of an axis overflows.


def curves(by_mode: Mapping[str, ThinnedSeries], marks: Sequence[int]) -> str:
    axes = _axes()
    for mode in filter(by_mode.__contains__, COLOURS):
        steps, values = _finite_points(axes, by_mode[mode])
        dots = mode == "EVAL" or len(steps) < 30
        style = {"marker": "o" if dots else "", "markersize": 2.5, "linewidth": 1.1}
        axes.plot(steps, values[:, 0], color=COLOURS[mode], label=mode.lower(), **style)
    shown = np.concatenate([line.get_ydata() for line in axes.lines])
    shown = shown[np.isfinite(shown)]
    if shown.size and shown.min() > 0 and shown.max() > 1000 * shown.min():
        axes.set_yscale("log")
    if axes.lines:
        axes.legend(frameon=False, fontsize=8)
    return _image(axes, marks)


def distribution(curve: ThinnedSeries, marks: Sequence[int]) -> str:
    axes = _axes()
    steps, values = _finite_points(axes, curve)
    if len(steps) == 1:  # A band needs some width.
        steps, values = steps + np.array([-0.5, 0.5]), values.repeat(2, axis=0)
    for band, opacity in enumerate((0.12, 0.22, 0.32)):
        low, high = values[:, band], values[:, -1 - band]
        axes.fill_between(steps, low, high, color=COLOURS["TRAIN"], alpha=opacity, linewidth=0)
    axes.plot(steps, values[:, 3], color=COLOURS["TRAIN"], linewidth=1.2)
    return _image(axes, marks)


def strip(curve: ThinnedSeries, steps: tuple[float, float], exponents: tuple[float, float]) -> str:
    """A CSS gradient in which each cell shows the norm at the nearest saved step."""
    own_steps, values = curve.points()
    nearest = np.abs(own_steps - np.linspace(*steps, STRIP_CELLS)[:, None]).argmin(axis=1)
    colours = [colour(norm, exponents) for norm in values[nearest, 0]]
    stops = [f"{c} 0 {100 * (n + 1) / STRIP_CELLS:.1f}%" for n, c in enumerate(colours)]
    return f"linear-gradient(90deg,{','.join(stops)})"


def colour(norm: float, exponents: tuple[float, float]) -> str:
    if not np.isfinite(norm):
        return ALARM
    if norm <= 0:
        return "#000"
    low, high = exponents
    shade = matplotlib.colormaps["viridis"](float((np.log10(norm) - low) / (high - low)))
    return str(matplotlib.colors.to_hex(shade))


def _axes() -> Axes:
    figure = Figure(figsize=(3.7, 2.1))
    axes = figure.add_axes((0.15, 0.19, 0.82, 0.73))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.get_offset_text().set_fontsize(8)
    axes.set_xlabel("step", fontsize=8, labelpad=1)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)
    return axes


def _finite_points(axes: Axes, curve: ThinnedSeries) -> tuple[Array, Array]:
    """The points that can be drawn.

    Also puts a cross above each step at which a value is NaN or infinite.
    """
    steps, values = curve.points()
    broken = ~np.isfinite(values).all(axis=1)
    if broken.any():
        top, where = np.ones(broken.sum()), axes.get_xaxis_transform()
        axes.scatter(steps[broken], top, 12, ALARM, marker="x", transform=where, clip_on=False)
    return steps, np.where(np.isfinite(values), values.clip(-_LARGEST, _LARGEST), np.nan)


def _image(axes: Axes, marks: Sequence[int]) -> str:
    for step in marks:
        axes.axvline(step, color=ALARM, linestyle="--", linewidth=1)
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), np.errstate(all="ignore"):
        axes.figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
