"""Trial components: runs and jobs, with their parameters, artifacts and metrics."""

import math
import statistics
from collections.abc import Callable

import jmespath

from sagedock.service.account import Account, by_name
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.experiments import jobs, lineage, trials
from sagedock.service.sagemaker.kinds import EXPERIMENT, TRAINING, TRIAL, TRIAL_COMPONENT, named_in
from sagedock.service.state.records import Record
from sagedock.service.state.run_metrics import Point


def _deviation(values: list[float]) -> float:
    """As `statistics.stdev`, which raises for one value, and for a result too large for a float."""
    spread = math.dist(values, [statistics.mean(values)] * len(values))
    return spread / math.sqrt(len(values) - 1 or 1)


STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "Min": min,
    "Max": max,
    "Avg": statistics.mean,
    "Count": len,
    "StdDev": _deviation,
    "Last": lambda values: values[-1],
}
_MAPS = ("Parameters", "InputArtifacts", "OutputArtifacts")
_JOBS_METRICS = "SourceDetail.TrainingJob.AlgorithmSpecification.MetricDefinitions[].Name"


def described(account: Account, component: Record) -> Record:
    """A stored trial component, with what its job and its metrics add."""
    component = _with_job(account, component)
    names = account.run_metrics.names(component["TrialComponentName"])
    names += jmespath.search(_JOBS_METRICS, component) or []
    series = {name: points(account, component, name) for name in names}
    arn = _source_arn(component) or TRIAL_COMPONENT.arn_of(component)
    metrics = [
        {"MetricName": name, "SourceArn": arn, "TimeStamp": found[-1].at}
        | {key: of([each.value for each in found]) for key, of in STATISTICS.items()}
        for name, found in series.items()
        if found
    ]
    return component | {"Metrics": metrics}


def of_experiment(account: Account, name: str) -> list[Record]:
    """An experiment's trial components, described, oldest first."""
    return [described(account, c) for c in trials.components_in(account, "ExperimentName", name)]


def points(account: Account, component: Record, metric: str) -> list[Point]:
    """What was logged for a metric, and what was read from a training job's log, by time."""
    found = account.run_metrics.points(component["TrialComponentName"], metric)
    if job := account.records.find(TRAINING, _source_arn(component)):
        readings = account.logs.readings(TRAINING.name_of(job), metric)
        found += [Point(at, None, value) for at, _, value in readings]
    return sorted(found, key=lambda point: point.at)


def create_trial_component(account: Account, request: Record) -> Record:
    return trials.create(account, TRIAL_COMPONENT, request)


def describe_trial_component(account: Account, request: Record) -> Record:
    return described(account, named_in(account, TRIAL_COMPONENT, request))


def update_trial_component(account: Account, request: Record) -> Record:
    """Add to the maps, so that a launcher and its job can both write to one run."""
    with account.records.transaction():
        record, changes = named_in(account, TRIAL_COMPONENT, request), dict(request)
        for key in _MAPS:
            merged = record.get(key, {}) | request.get(key, {})
            removed = changes.pop(f"{key}ToRemove", [])
            changes[key] = {name: each for name, each in merged.items() if name not in removed}
        account.checked("UpdateTrialComponent", changes)  # the maps have a limit
        return account.records.update(TRIAL_COMPONENT, changes.pop("TrialComponentName"), **changes)


def list_trial_components(account: Account, request: Record) -> Record:
    kinds = [kind for kind in (EXPERIMENT, TRIAL) if f"{kind.name}Name" in request]
    for kind in kinds:
        named_in(account, kind, request)

    def keep(component: Record) -> bool:
        source, keys = _source_arn(component), (f"{kind.name}Name" for kind in kinds)
        is_inside = all(trials.belongs_to(component, key, request[key]) for key in keys)
        return is_inside and source.lower() == request.get("SourceArn", source).lower()

    page, token = account.records.page(TRIAL_COMPONENT, request, keep)
    summaries = [_with_job(account, c) | {"TrialComponentSource": c.get("Source")} for c in page]
    return {"TrialComponentSummaries": summaries, "NextToken": token}


def delete_trial_component(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, TRIAL_COMPONENT, request)
        rules.check("deleted trial component", record)
        account.records.delete(TRIAL_COMPONENT, TRIAL_COMPONENT.arn_of(record))
        lineage.unlink(account, TRIAL_COMPONENT.arn_of(record))
        account.run_metrics.delete(record["TrialComponentName"])
    return record


def _with_job(account: Account, component: Record) -> Record:
    source = jobs.source_of(account, component)
    derived = jobs.fields_from(*source) if source else {}
    maps = {key: derived.get(key, {}) | component.get(key, {}) for key in _MAPS}
    return derived | component | maps


def _source_arn(component: Record) -> str:
    return str(component.get("Source", {}).get("SourceArn", ""))


OPERATIONS = by_name(
    create_trial_component,
    describe_trial_component,
    update_trial_component,
    list_trial_components,
    delete_trial_component,
)
