"""What a job or a run was given and what it measured, to show alone or beside others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.curves import Curve
from sagedock.service.account import Account
from sagedock.service.console.summaries import RecordSummary, summarize
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.experiments import components
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.secrets import hidden


class Reading(NamedTuple):
    at: float
    step: int | None
    value: float


class Measures:
    def __init__(self, account: Account, kind: RecordKind[Any], record: Record) -> None:
        self._account, self._record = account, record
        self.summary: RecordSummary = summarize(account, kind, record)
        given = record.get("HyperParameters", {})
        if kind is kinds.TRIAL_COMPONENT:
            parameters = components.described(account, record).get("Parameters", {})
            given = {name: _text(each) for name, each in parameters.items()}
        self.settings = without_secrets(given)

    @property
    def metric_names(self) -> list[str]:
        """Those that have a value. Built-in XGBoost defines dozens that a job never logs."""
        defined = self._record.get("AlgorithmSpecification", {}).get("MetricDefinitions", [])
        final = self.summary.metrics
        names = dict.fromkeys([*(each["Name"] for each in defined), *final])
        return [name for name in names if name in final or self.readings(name)]

    def readings(self, metric: str) -> dict[str, list[Reading]]:
        """By host, which is unnamed if there is only one."""
        found: dict[str, list[Reading]] = defaultdict(list)
        if self.summary.kind is kinds.TRIAL_COMPONENT:
            for point in components.points(self._account, self._record, metric):
                found[""].append(Reading(point.at, point.step, point.value))
        elif self.summary.kind is kinds.TRAINING:
            for at, host, value in self._account.logs.readings(self.summary.name, metric):
                found[host].append(Reading(at, None, value))
        return {host if len(found) > 1 else "": line for host, line in found.items()}


def without_secrets(values: Mapping[str, object]) -> dict[str, str]:
    return {name: hidden(name, str(value)) for name, value in values.items()}


def chart(metric: str, lines: Mapping[str, Sequence[Reading]], width: int) -> str:
    """Over steps if every reading has one, and otherwise over time. Empty if there are none."""
    by_step = all(each.step is not None for line in lines.values() for each in line)
    curves: dict[str, Curve] = defaultdict(Curve)
    for label, line in lines.items():
        points = [((each.step or 0) if by_step else each.at, each.value) for each in line]
        for point in sorted(points, key=lambda point: point[0]):
            curves[label].add(*point)
    return line_charts({metric: curves}, width=width, by_step=by_step) if curves else ""


def comparison(compared: Sequence[Measures], metric: str | None) -> Record:
    """The table's sections, and the chart of one metric: by default, the first with readings."""
    names = list(dict.fromkeys(name for each in compared for name in each.metric_names))
    drawing = ""
    for name in [metric] if metric else names:
        lines = {
            f"{each.summary.name} {host}".strip(): line
            for each in compared
            for host, line in each.readings(name).items()
        }
        if drawing := chart(name, lines, 1100):
            metric = name
            break
    summaries = [each.summary for each in compared]
    sections = {
        "Final metrics": _rows([each.metrics for each in summaries]),
        "Parameters": _rows([each.settings for each in compared]),
        "Inputs": _rows(
            [{"image": " ".join(s.images) or None, **dict(s.inputs)} for s in summaries]
        ),
    }
    return {
        "compared": summaries,
        "table": sections,
        "chart": drawing,
        "metric": metric,
        "metrics": names,
    }


def _rows(columns: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[Any], bool]]:
    """Each name, its values and whether they differ. Those that do come first."""
    names = dict.fromkeys(name for each in columns for name in each if each[name] is not None)
    values = {name: [each.get(name) for each in columns] for name in names}
    rows = [(name, row, len(set(row)) > 1) for name, row in values.items()]
    return sorted(rows, key=lambda row: not row[2])


def _text(parameter: Record) -> str:
    if "NumberValue" in parameter:
        return str(parameter["NumberValue"]).removesuffix(".0")
    return str(parameter.get("StringValue", ""))
