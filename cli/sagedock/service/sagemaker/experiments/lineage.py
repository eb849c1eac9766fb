"""Artifacts and their associations, in which a run keeps its curves and confusion matrices."""

import hashlib
import json

from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import unsupported
from sagedock.service.sagemaker.kinds import ARTIFACT, TRIAL_COMPONENT, deleting
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind

_ASSOCIATION = RecordKind("Association", "association", NoState, "ResourceNotFound")
_ENDS = ("Source", "Destination")


def create_artifact(account: Account, request: Record) -> Record:
    """An artifact's name is only a label. What must be unique is its source."""
    arn = f"{account.records.arn_prefix}:{ARTIFACT.path}/{_digest(request['Source'])}"
    return account.records.create(ARTIFACT, request, ArtifactArn=arn)


def add_association(account: Account, request: Record) -> Record:
    ends: Record = {}
    for end in _ENDS:
        ends |= _end(account, end, request[f"{end}Arn"])
    return account.records.create(_ASSOCIATION, request | ends, AssociationName=_name(request))


def list_associations(account: Account, request: Record) -> Record:
    for end in _ENDS:
        component = account.records.find(TRIAL_COMPONENT, request.get(f"{end}Arn", ""))
        if component and "Source" in component:
            raise unsupported("the lineage that SageMaker records for a job")
    keys = ("SourceArn", "DestinationArn", "SourceType", "DestinationType", "AssociationType")

    def keep(each: Record) -> bool:
        return all(each.get(key) == request[key] for key in keys if key in request)

    page, token = account.records.page(_ASSOCIATION, request, keep)
    return {"AssociationSummaries": page, "NextToken": token}


def delete_association(account: Account, request: Record) -> Record:
    account.records.delete(_ASSOCIATION, _name(request))
    return request


def _end(account: Account, end: str, arn: str) -> Record:
    kind = ARTIFACT if f":{ARTIFACT.path}/" in arn else TRIAL_COMPONENT
    record = account.records.get(kind, arn)
    return {f"{end}Name": record.get(f"{kind.name}Name"), f"{end}Type": record.get("ArtifactType")}


def _name(request: Record) -> str:
    return _digest([request[f"{end}Arn"].lower() for end in _ENDS])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


OPERATIONS = combined(
    by_name(create_artifact, add_association, list_associations, delete_association),
    deleting(ARTIFACT),
)
