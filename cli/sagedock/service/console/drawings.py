"""Where things go in the console's two drawings. The templates draw them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sagedock.service.sagemaker.pipelines.definition import Step
from sagedock.service.sagemaker.tuning.job import TrialJob

_FINAL = "FinalHyperParameterTuningJobObjectiveMetric"


class Node(NamedTuple):
    step: Step
    column: int
    row: int


class Axis(NamedTuple):
    shares: list[float]
    """Each value's place, from 0 to 1."""
    labels: list[tuple[float, str]]


class Plot(NamedTuple):
    title: str
    names: list[str]
    x: Axis
    y: Axis


def graph(steps: Mapping[str, Step]) -> dict[str, Node]:
    """Lay the steps out, each one column to the right of the last that it needs."""
    nodes: dict[str, Node] = {}
    rows: Counter[int] = Counter()
    for name, step in steps.items():
        column = max((nodes[each].column + 1 for each in step.needs), default=0)
        nodes[name] = Node(step, column, rows[column])
        rows[column] += 1
    return nodes


def trial_plots(trials: Sequence[TrialJob]) -> list[Plot]:
    """The objective against the trial's number, and against each hyperparameter."""
    if not (scored := [each for each in trials if _FINAL in each.summary]):
        return []
    names = [each.summary["TrainingJobName"] for each in scored]
    columns = {"trial": [str(each.trial.number + 1) for each in scored]}
    for name in scored[0].trial.values:
        columns[name] = [each.trial.values[name] for each in scored]
    objective = _axis([str(each.summary[_FINAL]["Value"]) for each in scored])
    return [Plot(title, names, _axis(values), objective) for title, values in columns.items()]


def _axis(texts: list[str]) -> Axis:
    try:
        values = [float(text.strip('"')) for text in texts]
        labels = {value: f"{value:.4g}" for value in (min(values), max(values))}
        if not all(map(math.isfinite, values)):
            raise ValueError
    except ValueError:
        choices = sorted(set(texts))
        values = [choices.index(text) for text in texts]
        labels = dict(enumerate(choices))
    low, span = min(values), max(values) - min(values)

    def share(value: float) -> float:
        return (value - low) / span if span else 0.5

    return Axis(list(map(share, values)), [(share(at), text) for at, text in labels.items()])
