"""Artifacts and their associations: what jobs and packages used and made, and a run's curves."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import jmespath

from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.experiments import jobs
from sagedock.service.sagemaker.kinds import ARTIFACT, PACKAGE, TRANSFORM, TRIAL_COMPONENT, named_in
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind

_ASSOCIATION = RecordKind("Association", "association", NoState, "ResourceNotFound")
_ENDS = ("Source", "Destination")
_OUTPUT_TYPES = {"SageMaker.ModelArtifact": "Model", "SageMaker.Checkpoints": "Checkpoint"}


def record_job(account: Account, kind: RecordKind[Any], job: Record, status: str) -> None:
    """Link an ended job's trial component to its inputs, and to any outputs that it delivered."""
    component = account.records.find(TRIAL_COMPONENT, jobs.component_name(kind, job))
    if not component:
        return
    arn, fields = TRIAL_COMPONENT.arn_of(component), jobs.fields_from(kind, job)
    inputs = [(each["Value"], "DataSet") for each in fields["InputArtifacts"].values()]
    if kind is TRANSFORM:
        inputs += _used_by(account.records.state(TRANSFORM, kind.arn_of(job)).model.containers)
    else:
        inputs.append((fields["Parameters"]["SageMaker.ImageUri"]["StringValue"], "Image"))
    kept_outputs = status == "Stopped" and fields["StartTime"] and kind is not TRANSFORM
    outputs = fields["OutputArtifacts"] if status == "Completed" or kept_outputs else {}
    # The SDK gives every estimator this address, which is the folder of all its jobs.
    outputs.pop("SageMaker.DebugHookOutput", None)
    with account.records.transaction():
        for uri, artifact_type in inputs:
            _link(account, _artifact(account, uri, artifact_type), "ContributedTo", arn)
        for name, each in outputs.items():
            made = _artifact(account, each["Value"], _OUTPUT_TYPES.get(name, "DataSet"))
            _link(account, arn, "Produced", made)


def record_package(account: Account, package: Record) -> Record:
    """Make a new package an artifact, to which its models and images contributed. Returns it."""
    arn = _artifact(account, PACKAGE.arn_of(package), "Model")
    unlink(account, arn)  # a deleted package may have had the same ARN
    containers = package.get("InferenceSpecification", {}).get("Containers", [])
    for uri, artifact_type in _used_by(containers):
        _link(account, _artifact(account, uri, artifact_type), "ContributedTo", arn)
    return package


def unlink(account: Account, arn: str) -> None:
    """Delete the associations that have this ARN at either end."""
    while found := _some_associations(account, arn):
        for each in found:
            delete_association(account, each)


def create_artifact(account: Account, request: Record) -> Record:
    """An artifact's name is only a label. What must be unique is its source."""
    source = {key: value for key, value in request["Source"].items() if value}
    arn, parent = _arn(account, source), _parent(account, request["Source"]["SourceUri"])
    return account.records.create(ARTIFACT, request, parent=parent, ArtifactArn=arn)


def list_artifacts(account: Account, request: Record) -> Record:
    parent = _parent(account, request["SourceUri"]) if "SourceUri" in request else None
    page, token = account.records.page(ARTIFACT, request, parent=parent)
    return {"ArtifactSummaries": page, "NextToken": token}


def delete_artifact(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, ARTIFACT, request)
        arn = ARTIFACT.arn_of(record)
        rules.check("deleted artifact", {"associations": _some_associations(account, arn)})
        account.records.delete(ARTIFACT, arn)
    return record


def add_association(account: Account, request: Record) -> Record:
    ends: Record = {}
    for end in _ENDS:
        ends |= _end(account, end, request[f"{end}Arn"])
    return account.records.create(_ASSOCIATION, request | ends, AssociationName=_name(request))


def list_associations(account: Account, request: Record) -> Record:
    keys = ("SourceArn", "DestinationArn", "SourceType", "DestinationType", "AssociationType")

    def keep(each: Record) -> bool:
        return all(each.get(key) == request[key] for key in keys if key in request)

    # With a part of the name, the database leaves out the associations of all other jobs.
    page, token = account.records.page(
        _ASSOCIATION, request | {"NameContains": _name(request)}, keep
    )
    return {"AssociationSummaries": page, "NextToken": token}


def delete_association(account: Account, request: Record) -> Record:
    account.records.delete(_ASSOCIATION, _name(request))
    return request


def _used_by(containers: list[Record]) -> list[tuple[str, str]]:
    paths = {"Model": "ModelDataUrl || ModelDataSource.S3DataSource.S3Uri", "Image": "Image"}
    found = ((jmespath.search(path, c), name) for c in containers for name, path in paths.items())
    return [(uri, artifact_type) for uri, artifact_type in found if uri]


def _artifact(account: Account, uri: str, artifact_type: str) -> str:
    """Its ARN. One that exists keeps its type, so a model that a job reads is still a model."""
    found = account.records.children(ARTIFACT, _parent(account, uri))
    request = {"Source": {"SourceUri": uri}, "ArtifactType": artifact_type}
    return ARTIFACT.arn_of(found[0] if found else create_artifact(account, request))


def _some_associations(account: Account, arn: str) -> list[Record]:
    return account.records.page(_ASSOCIATION, {"NameContains": _digest(arn.lower())})[0]


def _link(account: Account, source: str, relation: str, destination: str) -> None:
    request = {"SourceArn": source, "DestinationArn": destination, "AssociationType": relation}
    with suppress(ServiceError):  # it exists
        add_association(account, request)


def _end(account: Account, end: str, arn: str) -> Record:
    kind = ARTIFACT if f":{ARTIFACT.path}/" in arn else TRIAL_COMPONENT
    record = account.records.get(kind, arn)
    return {f"{end}Name": record.get(f"{kind.name}Name"), f"{end}Type": record.get("ArtifactType")}


def _arn(account: Account, source: Record) -> str:
    return f"{account.records.arn_prefix}:{ARTIFACT.path}/{_digest(source)}"


def _parent(account: Account, uri: str) -> str:
    """What all artifacts with this address are filed under, so that an index finds them."""
    return _arn(account, {"SourceUri": uri})


def _name(request: Record) -> str:
    """An association's name, or as much of it as the request gives."""
    arns = (request.get(f"{end}Arn") for end in _ENDS)
    return "-".join(_digest(arn.lower()) if arn else "" for arn in arns)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


OPERATIONS = combined(
    by_name(create_artifact, list_artifacts, delete_artifact),
    by_name(add_association, list_associations, delete_association),
)
