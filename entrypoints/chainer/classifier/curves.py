"""Plots how training went."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def plot_curves(history: list[dict[str, float]], folder: Path) -> None:
    """Write loss.png and accuracy.png with a curve per split, and their numbers as history.json."""
    (folder / "history.json").write_text(json.dumps(history, indent=2))
    if not history:  # The job was stopped in its first epoch.
        return
    epochs = range(1, len(history) + 1)
    for metric in ("loss", "accuracy"):
        figure = Figure(layout="constrained")
        axes = figure.add_subplot(xlabel="epoch", ylabel=metric)
        for name in history[-1]:
            if name.endswith(metric):
                values = [results.get(name, float("nan")) for results in history]
                axes.plot(epochs, values, marker="o", label=name.removesuffix(f"_{metric}"))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        figure.savefig(folder / f"{metric}.png")
