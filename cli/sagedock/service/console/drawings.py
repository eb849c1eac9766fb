"""Where things go in the console's two drawings. The templates draw them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sagedock.platform.jobs.axes import axis_between, axis_of
from sagedock.service.sagemaker.pipelines.definition import Step
from sagedock.service.sagemaker.tuning.job import TrialJob

_FINAL = "FinalHyperParameterTuningJobObjectiveMetric"


class Node(NamedTuple):
    step: Step
    column: int
    row: int
    edges: list[str]
    """The steps that it needs, but for those that it already needs through another."""


class Placed(NamedTuple):
    shares: list[float]
    """Each value's place, from 0 to 1."""
    labels: list[tuple[float, str]]
    is_logarithmic: bool = False


class Plot(NamedTuple):
    title: str
    names: list[str]
    x: Placed
    y: Placed


def graph(steps: Mapping[str, Step]) -> dict[str, Node]:
    """Lay the steps out, each one column to the right of the last that it needs."""
    nodes: dict[str, Node] = {}
    rows: Counter[int] = Counter()
    earlier: dict[str, frozenset[str]] = {}
    for name, step in steps.items():
        column = max((nodes[each].column + 1 for each in step.needs), default=0)
        implied = {far for near in step.needs for far in earlier[near]}
        earlier[name] = step.needs | implied
        nodes[name] = Node(step, column, rows[column], sorted(step.needs - implied))
        rows[column] += 1
    return nodes


def trial_plots(trials: Sequence[TrialJob]) -> list[Plot]:
    """The objective against the trial's number, and against each hyperparameter."""
    if not (scored := [each for each in trials if _FINAL in each.summary]):
        return []
    names = [each.summary["TrainingJobName"] for each in scored]
    numbers = [each.trial.number + 1 for each in scored]
    order = axis_between(1, max(numbers), is_whole=True)
    columns = [("trial", Placed(list(map(order.share, numbers)), order.labels))]
    for name in scored[0].trial.values:
        columns.append((name, _placed([each.trial.values[name] for each in scored])))
    objective = _placed([str(each.summary[_FINAL]["Value"]) for each in scored])
    return [Plot(title, names, placed, objective) for title, placed in columns]


def _placed(texts: list[str]) -> Placed:
    """On an axis if all are numbers, and otherwise evenly."""
    with suppress(ValueError):
        values = [float(text.strip('"')) for text in texts]
        if all(map(math.isfinite, values)):
            axis = axis_of(values)
            labels = axis.labels
            if all(value.is_integer() for value in values):
                labels = [(share, text) for share, text in labels if float(text).is_integer()]
            return Placed(list(map(axis.share, values)), labels, axis.is_logarithmic)
    choices = sorted(set(texts))
    shares = {text: (index + 0.5) / len(choices) for index, text in enumerate(choices)}
    return Placed([shares[text] for text in texts], [(shares[text], text) for text in choices])
