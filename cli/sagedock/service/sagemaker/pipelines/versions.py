"""A pipeline's versions. Each update adds one, and the pipeline's own record holds the latest."""

from sagedock.service.account import Account, by_name
from sagedock.service.sagemaker.kinds import PIPELINE, named_in
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind

VERSION = RecordKind("PipelineVersion", "pipeline-version", NoState, "ResourceNotFound")
_VERSIONED = ("PipelineArn", "PipelineDefinition", "ParallelismConfiguration", "RoleArn")


def add(account: Account, pipeline: Record) -> Record:
    """Keep the pipeline as it is now as its next version. Returns its record."""
    number, arn = pipeline.get("PipelineVersionId", 0) + 1, pipeline["PipelineArn"]
    account.records.create(
        VERSION,
        {key: pipeline[key] for key in _VERSIONED if key in pipeline},
        parent=arn,
        PipelineVersionName=f"{pipeline['PipelineName']}/{number}",
        PipelineVersionId=number,
    )
    return account.records.update(PIPELINE, arn, PipelineVersionId=number)


def latest(account: Account, request: Record) -> Record:
    """The pipeline. One from a release that kept no versions gets its first."""
    with account.records.transaction():
        pipeline = named_in(account, PIPELINE, request)
        return pipeline if "PipelineVersionId" in pipeline else add(account, pipeline)


def chosen(account: Account, request: Record) -> Record:
    """The pipeline as of the version that the request names, or else its latest."""
    pipeline = latest(account, request)
    number = request.get("PipelineVersionId", pipeline["PipelineVersionId"])
    version = account.records.get(VERSION, f"{pipeline['PipelineName']}/{number}")
    shared = {key: value for key, value in pipeline.items() if key not in _VERSIONED}
    return version | shared | {"PipelineVersionId": number}


def describe_pipeline(account: Account, request: Record) -> Record:
    pipeline = named_in(account, PIPELINE, request)
    has_versions = "PipelineVersionId" in pipeline | request
    return chosen(account, request) if has_versions else pipeline


def list_pipeline_versions(account: Account, request: Record) -> Record:
    parent = latest(account, request)["PipelineArn"]
    found, token = account.records.page(VERSION, request, parent=parent)
    return {"PipelineVersionSummaries": found, "NextToken": token}


def update_pipeline_version(account: Account, request: Record) -> Record:
    arn = chosen(account, request)["PipelineVersionArn"]
    changes = {key: value for key, value in request.items() if key != "PipelineArn"}
    return account.records.update(VERSION, arn, **changes)


OPERATIONS = by_name(describe_pipeline, list_pipeline_versions, update_pipeline_version)
