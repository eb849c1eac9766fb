"""Writes what each round cost in accuracy and saved in parameters."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from rounds import Round

FORMAT_VERSION = 1


def write_report(rounds: list[Round], kept: Round, floor: float, folder: Path) -> None:
    rows = [
        {
            "round": each.number,
            "parameters": each.model.parameter_count(),
            "widths": each.model.widths(),
            "units": each.model.dense.out_features,
            **each.results,
        }
        for each in rounds
    ]
    record = {
        "format_version": FORMAT_VERSION,
        "accuracy_floor": floor,
        "kept_round": kept.number,
        "rounds": rows,
    }
    (folder / "pruning.json").write_text(json.dumps(record, indent=2) + "\n")
    _plot(rounds, kept, floor).savefig(folder / "pruning.png")


def _plot(rounds: list[Round], kept: Round, floor: float) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="parameters", ylabel="accuracy")
    sizes = [each.model.parameter_count() for each in rounds]
    for name in kept.results:
        if name.endswith("_accuracy"):
            accuracies = [each.results[name] for each in rounds]
            axes.plot(sizes, accuracies, marker="o", label=name.removesuffix("_accuracy"))
    axes.axhline(floor, color="grey", linestyle="--", label="floor for validation")
    place = (kept.model.parameter_count(), kept.accuracy)
    axes.scatter(*place, s=200, facecolors="none", edgecolors="black", label="kept")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    axes.legend()
    return figure
