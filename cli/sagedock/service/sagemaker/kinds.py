"""The kinds of record, and the operations that are the same for all of them."""

from typing import Any

from sagedock.service.account import Account, Operation, by_name, combined
from sagedock.service.errors import invalid, unsupported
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
}


def named_in(account: Account, kind: RecordKind[Any], request: Record) -> Record:
    name = request.get(f"{kind.name}Name") or request[f"{kind.name}Arn"]
    return account.records.get(kind, name)


def listing(
    account: Account, kind: RecordKind[Any], request: Record, parent: str | None = None
) -> Record:
    records, token = account.records.page(kind, request, parent=parent)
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


def search(account: Account, request: Record) -> Record:
    """Answer as much of Search as the SDKs use when they register a model."""
    searched = {
        each.name: each for each in _LISTED_AS if each in (TRAINING, PACKAGE_GROUP, PACKAGE)
    }
    if not (kind := searched.get(request["Resource"])):
        raise unsupported(f"Search for {request['Resource']}")
    expression = request.get("SearchExpression", {})
    _matches({}, expression)  # so that it is refused even when there are no records
    paging = {key: value for key, value in request.items() if key != "SortBy"}
    records, token = account.records.page(kind, paging, lambda each: _matches(each, expression))
    return {"Results": [{kind.name: record} for record in records], "NextToken": token}


def _matches(record: Record, expression: Record) -> bool:
    results = [_passes(record, each) for each in expression.get("Filters", [])]
    results += [_matches(record, each) for each in expression.get("SubExpressions", [])]
    return any(results) if expression.get("Operator") == "Or" and results else all(results)


def _passes(record: Record, test: Record) -> bool:
    operator, wanted = test.get("Operator", "Equals"), test.get("Value", "")
    if operator not in ("Equals", "NotEquals", "Contains"):
        raise unsupported(f"the search operator {operator}")
    value: object = record | {"Tags": {t["Key"]: t["Value"] for t in record.get("Tags", [])}}
    for part in test["Name"].split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if operator == "Contains":
        return isinstance(value, str) and wanted in value
    return bool(value is not None and str(value) == wanted) is (operator == "Equals")


def _tagged(account: Account, request: Record) -> tuple[RecordKind[Any], Record]:
    for kind in _LISTED_AS:
        if record := account.records.find(kind, request["ResourceArn"]):
            return kind, record
    raise invalid(f"Could not find {request['ResourceArn']}.")


def _reading(kind: RecordKind[Any]) -> dict[str, Operation]:
    operations: dict[str, Operation] = {
        f"Describe{kind.name}": lambda account, request: named_in(account, kind, request)
    }
    if kind not in (PACKAGE, EXECUTION):  # these are listed by their parents
        operations[f"List{kind.name}s"] = lambda account, request: listing(account, kind, request)
    return operations


OPERATIONS = combined(by_name(list_tags, add_tags, delete_tags, search), *map(_reading, _LISTED_AS))
