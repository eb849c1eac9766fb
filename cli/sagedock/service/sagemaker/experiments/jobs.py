"""A job's own trial component. Only its links are stored: the rest is read from the job."""

import math
from contextlib import suppress
from typing import Any

import jmespath

from sagedock.service.account import Account, Operation
from sagedock.service.protocol import rules
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.experiments import trials
from sagedock.service.state.records import Record, RecordKind

KINDS: tuple[RecordKind[Any], ...] = (kinds.TRAINING, kinds.PROCESSING, kinds.TRANSFORM)
_RESOURCES = "(ResourceConfig || ProcessingResources.ClusterConfig || TransformResources)"
# Where each value is in a job of any kind.
_PARAMETERS = {
    "SageMaker.ImageUri": "AlgorithmSpecification.TrainingImage || AppSpecification.ImageUri",
    "SageMaker.InstanceCount": f"{_RESOURCES}.InstanceCount",
    "SageMaker.InstanceType": f"{_RESOURCES}.InstanceType",
    "SageMaker.ModelName": "ModelName",
    "SageMaker.VolumeSizeInGB": f"{_RESOURCES}.VolumeSizeInGB",
}
# Each gives a list of names, addresses and media types.
_INPUTS = """
    InputDataConfig[].[ChannelName, DataSource.S3DataSource.S3Uri, ContentType]
    || ProcessingInputs[].[InputName, S3Input.S3Uri, `null`]
    || [['SageMaker.TransformInput', TransformInput.DataSource.S3DataSource.S3Uri,
         TransformInput.ContentType]]"""
_OUTPUTS = """
    ProcessingOutputConfig.Outputs[].[OutputName, S3Output.S3Uri, `null`]
    || [['SageMaker.ModelArtifact', ModelArtifacts.S3ModelArtifacts, `null`],
        ['SageMaker.Checkpoints', CheckpointConfig.S3Uri, `null`],
        ['SageMaker.DebugHookOutput', DebugHookConfig.S3OutputPath, `null`],
        ['SageMaker.TransformOutput', TransformOutput.S3OutputPath, TransformOutput.Accept]]"""


def tracking(kind: RecordKind[Any], create: Operation) -> Operation:
    """A job's Create operation, extended to check its ExperimentConfig and to act on it."""

    def create_and_track(account: Account, request: Record) -> Record:
        config = request.get("ExperimentConfig", {})
        named = (each for each in (kinds.EXPERIMENT, kinds.TRIAL) if f"{each.name}Name" in config)
        found = {each.name: kinds.named_in(account, each, config) for each in named}
        rules.check("experiment of a job", found)
        job = create(account, request)
        track(account, kind, job)
        return job

    return create_and_track


def track(account: Account, kind: RecordKind[Any], job: Record) -> None:
    """Give a new job its trial component, in the trial that it names or in a new one."""
    config, job_name = job.get("ExperimentConfig", {}), kind.name_of(job)
    name = component_name(kind, job)
    component = {
        "TrialComponentName": name,
        "DisplayName": config.get("TrialComponentDisplayName", name),
        "Source": {"SourceArn": kind.arn_of(job), "SourceType": f"SageMaker{kind.name}"},
        "RunName": config.get("RunName"),
    }
    with account.records.transaction():
        if not account.records.find(kinds.TRIAL_COMPONENT, name):
            trials.create(account, kinds.TRIAL_COMPONENT, component)
        if "ExperimentName" in config and "TrialName" not in config:
            config = config | {"TrialName": f"{job_name}-aws-trial"}
            trials.open_trial(account, config["ExperimentName"], config["TrialName"])
        if "TrialName" in config:
            trials.associate_trial_component(account, config | component)


def component_name(kind: RecordKind[Any], job: Record) -> str:
    return f"{kind.name_of(job)}-aws-{kind.path}"


def source_of(account: Account, component: Record) -> tuple[RecordKind[Any], Record] | None:
    """The job that a trial component stands for, and its kind."""
    source = component.get("Source", {})
    for kind in KINDS:
        if source.get("SourceType") == f"SageMaker{kind.name}":
            job = account.records.find(kind, source["SourceArn"])
            return (kind, job) if job else None
    return None


def fields_from(kind: RecordKind[Any], job: Record) -> Record:
    """What a trial component says about its job."""
    activity, status = kind.name.removesuffix("Job"), kind.status_of(job)
    given = {name: jmespath.search(path, job) for name, path in _PARAMETERS.items()}
    given |= job.get("HyperParameters", {})
    return {
        "Status": {"PrimaryStatus": status, "Message": job.get("FailureReason")},
        "StartTime": job.get(f"{activity}StartTime"),
        "EndTime": job.get(f"{activity}EndTime"),
        "Parameters": {name: _parameter(v) for name, v in given.items() if v is not None},
        "InputArtifacts": _artifacts(_INPUTS, job),
        "OutputArtifacts": _artifacts(_OUTPUTS, job),
        "SourceDetail": {"SourceArn": kind.arn_of(job), kind.name: job},
    }


def _parameter(value: str | int) -> Record:
    with suppress(ValueError):
        if math.isfinite(number := float(value)):
            return {"StringValue": str(value), "NumberValue": number}
    return {"StringValue": value}


def _artifacts(path: str, job: Record) -> Record:
    return {
        name: {"Value": address} | ({"MediaType": media_type} if media_type else {})
        for name, address, media_type in jmespath.search(path, job)
        if address
    }
