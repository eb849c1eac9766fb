"""Artifacts and their associations: what jobs and packages used and made, and a run's curves."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import jmespath

from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker.experiments import jobs
from sagedock.service.sagemaker.kinds import ARTIFACT, PACKAGE, TRANSFORM, TRIAL_COMPONENT, deleting
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind

_ASSOCIATION = RecordKind("Association", "association", NoState, "ResourceNotFound")
_ENDS = ("Source", "Destination")
_OUTPUT_TYPES = {"SageMaker.ModelArtifact": "Model", "SageMaker.Checkpoints": "Checkpoint"}


def record_job(account: Account, kind: RecordKind[Any], job: Record, status: str) -> None:
    """Link an ended job's trial component to its inputs and, if it completed, to its outputs."""
    component = account.records.find(TRIAL_COMPONENT, jobs.component_name(kind, job))
    if not component:
        return
    arn, fields = TRIAL_COMPONENT.arn_of(component), jobs.fields_from(kind, job)
    inputs = [(each["Value"], "DataSet") for each in fields["InputArtifacts"].values()]
    if kind is TRANSFORM:
        inputs += _used_by(account.records.state(TRANSFORM, kind.arn_of(job)).model.containers)
    else:
        inputs.append((fields["Parameters"]["SageMaker.ImageUri"]["StringValue"], "Image"))
    with account.records.transaction():
        for uri, artifact_type in inputs:
            _link(account, _artifact(account, uri, artifact_type), "ContributedTo", arn)
        for name, each in fields["OutputArtifacts"].items() if status == "Completed" else ():
            made = _artifact(account, each["Value"], _OUTPUT_TYPES.get(name, "DataSet"))
            _link(account, arn, "Produced", made)


def record_package(account: Account, package: Record) -> Record:
    """Make a new package an artifact, to which its models and images contributed. Returns it."""
    arn = _artifact(account, PACKAGE.arn_of(package), "Model")
    containers = package.get("InferenceSpecification", {}).get("Containers", [])
    for uri, artifact_type in _used_by(containers):
        _link(account, _artifact(account, uri, artifact_type), "ContributedTo", arn)
    return package


def create_artifact(account: Account, request: Record) -> Record:
    """An artifact's name is only a label. What must be unique is its source."""
    return account.records.create(ARTIFACT, request, ArtifactArn=_arn(account, request["Source"]))


def list_artifacts(account: Account, request: Record) -> Record:
    def keep(each: Record) -> bool:
        facts = each | each["Source"]
        return all(
            facts[key] == request[key] for key in request.keys() & {"SourceUri", "ArtifactType"}
        )

    page, token = account.records.page(ARTIFACT, request, keep)
    return {"ArtifactSummaries": page, "NextToken": token}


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
    source = {"SourceUri": uri}
    with suppress(ServiceError):  # it exists
        create_artifact(account, {"Source": source, "ArtifactType": artifact_type})
    return _arn(account, source)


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


def _name(request: Record) -> str:
    """An association's name, or as much of it as the request gives."""
    arns = (request.get(f"{end}Arn") for end in _ENDS)
    return "-".join(_digest(arn.lower()) if arn else "" for arn in arns)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


OPERATIONS = combined(
    by_name(create_artifact, list_artifacts),
    by_name(add_association, list_associations, delete_association),
    deleting(ARTIFACT),
)
