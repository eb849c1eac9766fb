"""The kinds of record, and the operations that are the same for all of them."""

from typing import Any

from sagedock.service.account import Account, Operation, by_name, combined
from sagedock.service.errors import invalid
from sagedock.service.sagemaker import states
from sagedock.service.state.records import Record, RecordKind, page_of

_IN_USE, _NOT_FOUND = "ResourceInUse", "ResourceNotFound"
_MOST_TAGS = 50

TRAINING = RecordKind("TrainingJob", "training-job", states.TrainingState, taken=_IN_USE)
PROCESSING = RecordKind("ProcessingJob", "processing-job", states.JobState, taken=_IN_USE)
TRANSFORM = RecordKind("TransformJob", "transform-job", states.TransformState, taken=_IN_USE)
TUNING = RecordKind(
    "HyperParameterTuningJob", "hyper-parameter-tuning-job", states.TuningState, _NOT_FOUND, _IN_USE
)
MODEL = RecordKind("Model", "model", states.ModelState)
ENDPOINT_CONFIG = RecordKind("EndpointConfig", "endpoint-config", states.NoState)
ENDPOINT = RecordKind("Endpoint", "endpoint", states.EndpointState)
PACKAGE_GROUP = RecordKind("ModelPackageGroup", "model-package-group", states.PackageGroupState)
PACKAGE = RecordKind("ModelPackage", "model-package", states.NoState)
PIPELINE = RecordKind("Pipeline", "pipeline", states.NoState, _NOT_FOUND)
EXECUTION = RecordKind("PipelineExecution", "pipeline-execution", states.ExecutionState, _NOT_FOUND)
EXPERIMENT = RecordKind("Experiment", "experiment", states.NoState, _NOT_FOUND)
TRIAL = RecordKind("Trial", "experiment-trial", states.NoState, _NOT_FOUND)
TRIAL_COMPONENT = RecordKind(
    "TrialComponent", "experiment-trial-component", states.NoState, _NOT_FOUND
)
ARTIFACT = RecordKind("Artifact", "artifact", states.NoState, _NOT_FOUND)

_LISTED_AS: dict[RecordKind[Any], str] = {
    TRAINING: "TrainingJobSummaries",
    PROCESSING: "ProcessingJobSummaries",
    TRANSFORM: "TransformJobSummaries",
    TUNING: "HyperParameterTuningJobSummaries",
    MODEL: "Models",
    ENDPOINT_CONFIG: "EndpointConfigs",
    ENDPOINT: "Endpoints",
    PACKAGE_GROUP: "ModelPackageGroupSummaryList",
    PACKAGE: "ModelPackageSummaryList",
    PIPELINE: "PipelineSummaries",
    EXECUTION: "PipelineExecutionSummaries",
    EXPERIMENT: "ExperimentSummaries",
}
_KINDS = (*_LISTED_AS, TRIAL, ARTIFACT)


def named_in(account: Account, kind: RecordKind[Any], request: Record) -> Record:
    name = request.get(f"{kind.name}Name") or request[f"{kind.name}Arn"]
    return account.records.get(kind, name)


def listing(
    account: Account, kind: RecordKind[Any], request: Record, parent: str | None = None
) -> Record:
    # ListTrainingJobs alone cuts its page before it filters by status, as its reference warns.
    request = dict(request)
    status = kind is TRAINING and "MaxResults" in request and request.pop("StatusEquals", None)
    records, token = account.records.page(kind, request, parent=parent)
    records = [each for each in records if not status or kind.status_of(each) == status]
    return {_LISTED_AS[kind]: records, "NextToken": token}


def deleting(kind: RecordKind[Any]) -> dict[str, Operation]:
    """The Delete operation of a kind that nothing else depends on."""

    def delete(account: Account, request: Record) -> Record:
        record = named_in(account, kind, request)
        account.records.delete(kind, kind.arn_of(record))
        return record

    return {f"Delete{kind.name}": delete}


def list_tags(account: Account, request: Record) -> Record:
    return page_of(_tagged(account, request)[1].get("Tags", []), request, "Tags")


def add_tags(account: Account, request: Record) -> Record:
    with account.records.transaction():
        kind, record = _tagged(account, request)
        tags = {tag["Key"]: tag for tag in (*record.get("Tags", []), *request["Tags"])}
        if len(tags) > _MOST_TAGS:
            raise invalid(f"A resource may have {_MOST_TAGS} tags. Delete some.")
        account.records.update(kind, kind.arn_of(record), Tags=list(tags.values()))
    return {"Tags": request["Tags"]}


def delete_tags(account: Account, request: Record) -> Record:
    with account.records.transaction():
        kind, record = _tagged(account, request)
        kept = [tag for tag in record.get("Tags", []) if tag["Key"] not in request["TagKeys"]]
        return account.records.update(kind, kind.arn_of(record), Tags=kept)


def _tagged(account: Account, request: Record) -> tuple[RecordKind[Any], Record]:
    for kind in (*_KINDS, TRIAL_COMPONENT):
        if record := account.records.find(kind, request["ResourceArn"]):
            return kind, record
    raise invalid(f"Could not find {request['ResourceArn']}.")


def _reading(kind: RecordKind[Any]) -> dict[str, Operation]:
    operations: dict[str, Operation] = {}
    if kind is not PIPELINE:  # which has versions
        operations[f"Describe{kind.name}"] = lambda account, asked: named_in(account, kind, asked)
    if kind in _LISTED_AS and kind not in (PACKAGE, EXECUTION):  # the others have more filters
        operations[f"List{kind.name}s"] = lambda account, request: listing(account, kind, request)
    return operations


OPERATIONS = combined(by_name(list_tags, add_tags, delete_tags), *map(_reading, _KINDS))
