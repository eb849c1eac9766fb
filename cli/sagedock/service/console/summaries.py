"""The facts that records of every kind are listed, compared and linked by."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sagedock.service.account import Account
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.experiments import components
from sagedock.service.sagemaker.hosting.models import model_data
from sagedock.service.sagemaker.states import ModelCopy
from sagedock.service.sagemaker.training.inputs import hyperparameter
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.secrets import without_credentials


@dataclass(eq=False, slots=True)
class RecordSummary:
    kind: RecordKind[Any]
    name: str
    status: str
    created: float
    started: float | None = None
    ended: float | None = None
    deployed: float | None = None
    """For an endpoint, the earliest that it can have taken its present models."""
    metrics: dict[str, float] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    inputs: list[tuple[str, str]] = field(default_factory=list)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    """These two hold names and addresses."""
    part_of: list[str] = field(default_factory=list)
    made: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    """These three hold the pages of other records."""
    stands_for: str = ""
    """Every job has a run of its own, which only puts it in experiments. This is the job's page."""

    @property
    def page(self) -> str:
        return page_of(self.kind, self.name)

    @property
    def duration(self) -> float | None:
        return (self.ended or time.time()) - self.started if self.started else None


class Summaries:
    """Keeps each record's summary, so that a page reads only the records that have changed."""

    def __init__(self, account: Account) -> None:
        self._account, self._lock = account, threading.Lock()
        self._known: dict[str, dict[str, tuple[float, RecordSummary]]] = defaultdict(dict)

    def of(self, kind: RecordKind[Any]) -> list[RecordSummary]:
        records = self._account.records
        with self._lock:
            known, current = self._known[kind.name], {}
            for name, version in records.versions(kind).items():
                if name in known and known[name][0] == version:
                    current[name] = known[name]
                elif record := records.find(kind, name):
                    current[name] = version, summarize(self._account, kind, record)
            self._known[kind.name] = current
        return [summary for _, summary in current.values()]


def page_of(kind: RecordKind[Any], name: str) -> str:
    """The path of a record's page, given its name or its ARN."""
    return f"{kind.path}/{name.partition('/')[2] if name.startswith('arn:') else name}".lower()


def page_at(arn: str) -> str:
    return arn.split(":", 5)[-1].lower()


def summarize(account: Account, kind: RecordKind[Any], record: Record) -> RecordSummary:
    summary = RecordSummary(
        kind, kind.name_of(record), kind.status_of(record), record["CreationTime"]
    )
    activity = kind.name.removesuffix("Job")
    summary.started = record.get(f"{activity}StartTime")
    summary.ended = record.get(f"{activity}EndTime")
    if run := record.get("ExperimentConfig", {}).get("RunName"):
        summary.part_of.append(page_of(kinds.TRIAL_COMPONENT, run))
    if fill := _FILLERS.get(kind):
        with suppress(ServiceError):  # one that is damaged, or was just deleted, spoils no list
            fill(summary, record, account)
    for places in (summary.inputs, summary.outputs):
        places[:] = [(name, without_credentials(address)) for name, address in places if address]
    return summary


def _training(summary: RecordSummary, record: Record, _: Account) -> None:
    summary.metrics = {m["MetricName"]: m["Value"] for m in record.get("FinalMetricDataList", [])}
    summary.images = [record["AlgorithmSpecification"]["TrainingImage"]]
    summary.inputs = [
        (each["ChannelName"], each["DataSource"]["S3DataSource"]["S3Uri"])
        for each in record.get("InputDataConfig", [])
    ]
    summary.inputs.append(("code", hyperparameter(record, "sagemaker_submit_directory")))
    summary.outputs = [
        ("model", record.get("ModelArtifacts", {}).get("S3ModelArtifacts", "")),
        ("checkpoints", record.get("CheckpointConfig", {}).get("S3Uri", "")),
    ]
    if tuning := record.get("TuningJobArn"):
        summary.part_of.append(page_at(tuning))


def _processing(summary: RecordSummary, record: Record, _: Account) -> None:
    summary.images = [record["AppSpecification"]["ImageUri"]]
    summary.inputs = [
        (each["InputName"], each.get("S3Input", {}).get("S3Uri", ""))
        for each in record.get("ProcessingInputs", [])
    ]
    summary.outputs = [
        (each["OutputName"], each.get("S3Output", {}).get("S3Uri", ""))
        for each in record.get("ProcessingOutputConfig", {}).get("Outputs", [])
    ]


def _transform(summary: RecordSummary, record: Record, account: Account) -> None:
    summary.inputs = [("data", record["TransformInput"]["DataSource"]["S3DataSource"]["S3Uri"])]
    summary.outputs = [("results", record["TransformOutput"]["S3OutputPath"])]
    _add_models(summary, [account.records.state(kinds.TRANSFORM, summary.name).model])


def _tuning(summary: RecordSummary, record: Record, _: Account) -> None:
    summary.started = summary.created
    if best := record.get("BestTrainingJob", {}).get("FinalHyperParameterTuningJobObjectiveMetric"):
        summary.metrics = {best["MetricName"]: best["Value"]}


def _execution(summary: RecordSummary, record: Record, account: Account) -> None:
    summary.started = summary.created
    steps = account.records.state(kinds.EXECUTION, summary.name).steps.values()
    if summary.status not in ("Executing", "Stopping"):
        # Not LastModifiedTime, which a new description would move.
        summary.ended = max([summary.created, *(s.description.get("EndTime", 0) for s in steps)])
    for step in steps:
        pages = summary.uses if "CacheHitResult" in step.description else summary.made
        pages.append(page_at(step.made))


def _run(summary: RecordSummary, record: Record, account: Account) -> None:
    experiments = (each["ExperimentName"] for each in record.get("Parents", []))
    summary.part_of = [page_of(kinds.EXPERIMENT, name) for name in experiments]
    if source := record.get("Source"):
        summary.stands_for = page_at(source["SourceArn"])
        return
    run = components.described(account, record)
    summary.status = run.get("Status", {}).get("PrimaryStatus", "")
    if "EndTime" in run or summary.status == "InProgress":
        summary.started, summary.ended = run.get("StartTime"), run.get("EndTime")
    summary.metrics = {each["MetricName"]: each["Last"] for each in run.get("Metrics", [])}
    summary.inputs, summary.outputs = (
        [(name, each["Value"]) for name, each in run.get(key, {}).items()]
        for key in ("InputArtifacts", "OutputArtifacts")
    )


def _package(summary: RecordSummary, record: Record, _: Account) -> None:
    summary.status = record.get("ModelApprovalStatus", summary.status)
    _add_containers(summary, record.get("InferenceSpecification", {}).get("Containers", []))
    if group := record.get("ModelPackageGroupName"):
        summary.part_of = [page_of(kinds.PACKAGE_GROUP, group)]


def _model(summary: RecordSummary, record: Record, account: Account) -> None:
    _add_containers(summary, account.records.state(kinds.MODEL, summary.name).containers)
    summary.uses = _packages_of(record)


def _endpoint(summary: RecordSummary, _: Record, account: Account) -> None:
    config = account.records.state(kinds.ENDPOINT, summary.name).config
    summary.deployed = max(summary.created, config.description["CreationTime"])
    _add_models(summary, config.models.values())


def _add_models(summary: RecordSummary, models: Iterable[ModelCopy]) -> None:
    for model in models:
        _add_containers(summary, model.containers)
        summary.uses += [page_at(model.description["ModelArn"]), *_packages_of(model.description)]


def _add_containers(summary: RecordSummary, containers: list[Record]) -> None:
    summary.images += [each["Image"] for each in containers if "Image" in each]
    summary.inputs += [("model", model_data(each)[0] or "") for each in containers]


def _packages_of(model: Record) -> list[str]:
    given = model.get("Containers") or [model["PrimaryContainer"]]
    return [page_of(kinds.PACKAGE, c["ModelPackageName"]) for c in given if "ModelPackageName" in c]


_FILLERS = {
    kinds.TRAINING: _training,
    kinds.PROCESSING: _processing,
    kinds.TRANSFORM: _transform,
    kinds.TUNING: _tuning,
    kinds.EXECUTION: _execution,
    kinds.TRIAL_COMPONENT: _run,
    kinds.PACKAGE: _package,
    kinds.MODEL: _model,
    kinds.ENDPOINT: _endpoint,
}
