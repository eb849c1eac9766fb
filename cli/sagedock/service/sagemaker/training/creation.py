"""Checks a CreateTrainingJob request, and fills in what SageMaker would."""

from dataclasses import replace

from sagedock.containers.hosts import host_names
from sagedock.platform.jobs.metrics import compile_patterns
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import invalid, unsupported
from sagedock.service.protocol.rules import check
from sagedock.service.sagemaker import python_versions, regions
from sagedock.service.sagemaker.addresses import first_key, require_bucket, require_objects
from sagedock.service.sagemaker.images import aws_image, place
from sagedock.service.sagemaker.kinds import TRAINING
from sagedock.service.sagemaker.states import TrainingState, TuningTrial
from sagedock.service.sagemaker.training import rules, xgboost_metrics
from sagedock.service.sagemaker.training.inputs import (
    input_of,
    job_address,
    mode_of,
    outputs_of,
)
from sagedock.service.sagemaker.training.job import Training, transition
from sagedock.service.state.records import Record
from sagedock_contract import aws
from sagedock_contract.config import validate_channel_name

_DAY = 86_400
_SWITCHES = (
    "EnableNetworkIsolation",
    "EnableInterContainerTrafficEncryption",
    "EnableManagedSpotTraining",
)


def create_training_job(
    account: Account, request: Record, trial: TuningTrial | None = None
) -> Record:
    record, state = completed(account, request)
    parent = request.get("TuningJobArn")
    record = account.records.create(TRAINING, record, replace(state, trial=trial), parent=parent)
    return Training(account, record).launch()


def completed(account: Account, request: Record) -> tuple[Record, TrainingState]:
    """The job's first record and state. Raises if the job could not run."""
    algorithm, resources = request.get("AlgorithmSpecification"), request.get("ResourceConfig", {})
    if not algorithm or "TrainingImage" not in algorithm or "InstanceType" not in resources:
        raise invalid("Give AlgorithmSpecification.TrainingImage and ResourceConfig.InstanceType.")
    resources = {"InstanceCount": 1} | resources
    hosts = len(host_names(resources["InstanceCount"]))
    image, instance_type = algorithm["TrainingImage"], resources["InstanceType"]
    check("training job", request | {"is_xgboost": is_xgboost(account, image)})
    regions.check_image(image)
    placement = place(account, image, "training", instance_type, hosts)
    python_versions.check_remote_function(request, placement)
    if is_xgboost(account, image):
        algorithm = algorithm | {"MetricDefinitions": xgboost_metrics.metric_definitions(request)}
    compile_patterns({m["Name"]: m["Regex"] for m in algorithm.get("MetricDefinitions", [])})
    # v2's `attach` reads the key even if it was never sent.
    output = {"KmsKeyId": "", "CompressionType": "GZIP"} | request["OutputDataConfig"]
    artifact = "model.tar.gz" if output["CompressionType"] == "GZIP" else "model"
    address = f"{job_address(request, output['S3OutputPath'])}/output/{artifact}"
    record: Record = _with_defaults(request) | {
        "TrainingJobStatus": "InProgress",
        **transition({}, "Pending", "Waiting for a share of this machine"),
        "AlgorithmSpecification": algorithm,
        "ResourceConfig": resources,
        "OutputDataConfig": output,
        "StoppingCondition": {"MaxRuntimeInSeconds": _DAY} | request.get("StoppingCondition", {}),
        "ModelArtifacts": {"S3ModelArtifacts": address},
        **rules.first_statuses(request, account.records.arn_prefix),
    }
    framework = placement.sagedock_image.framework if placement.sagedock_image else None
    _check_channels(account, record)
    for each in outputs_of(record, framework):
        require_bucket(str(each.destination), account.storage)
    actions = (
        a for each in record.get("DebugRuleConfigurations", []) for a in rules.actions_of(each)
    )
    account.warn("rules", [f"the action {name}" for name in actions if name != "stoptraining"])
    return record, TrainingState(framework=framework, uses_gpus=bool(placement.gpus))


def is_xgboost(account: Account, image: str) -> bool:
    """Whether it is AWS's XGBoost image, which SageMaker treats as an algorithm of its own."""
    known = aws_image(account, image)
    return known is not None and known[1].is_xgboost


def _with_defaults(request: Record) -> Record:
    record: Record = dict.fromkeys(_SWITCHES, False) | request
    for key, defaults in (
        ("InputDataConfig", {"CompressionType": "None", "RecordWrapperType": "None"}),
        ("DebugRuleConfigurations", {"VolumeSizeInGB": 0}),
        ("ProfilerRuleConfigurations", {"VolumeSizeInGB": 0}),
    ):
        if key in request:
            record[key] = [defaults | each for each in request[key]]
    profiler = request.get("ProfilerConfig")
    if profiler is None or profiler.get("DisableProfiler"):
        return record | {"ProfilingStatus": "Disabled"}
    profiler = {"ProfilingIntervalInMilliseconds": 500} | profiler
    return record | {"ProfilingStatus": "Enabled", "ProfilerConfig": profiler}


def _check_channels(account: Account, record: Record) -> None:
    channels = record.get("InputDataConfig", [])
    if len({each["ChannelName"] for each in channels}) < len(channels):
        raise invalid("Two channels have the same name. Rename one.")
    for channel in channels:
        validate_channel_name(name := channel["ChannelName"])
        if not (source := channel["DataSource"].get("S3DataSource")):
            raise invalid(f"The channel {name} needs an S3DataSource.")
        if source["S3DataType"] not in ("S3Prefix", "ManifestFile"):
            raise unsupported(f"the S3DataType {source['S3DataType']}")
        address, mode = input_of(record, channel).location, mode_of(record, channel)
        require_objects(address, account.storage)
        is_part = mode == "FastFile" and _is_part_of_a_name(account, address)
        check("channel", channel | {"mode": mode, "is_part_of_a_name": is_part})


def _is_part_of_a_name(account: Account, address: str) -> bool:
    """Whether a prefix that has objects names neither a folder nor an object."""
    is_folder = first_key(f"{address.rstrip('/')}/", account.storage) is not None
    return not is_folder and first_key(address, account.storage) != aws.split_s3_address(address)[1]


OPERATIONS = combined(by_name(create_training_job), Training.stopping())
