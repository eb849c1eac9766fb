"""Processing jobs."""

from contextlib import ExitStack

from sagedock.containers import ContainerOptions
from sagedock.containers.hosts import host_names
from sagedock.platform.jobs.description import JobDescription, JobInput
from sagedock.platform.jobs.finishing import NOT_TEXT
from sagedock.platform.jobs.processing import processing_config, processing_input, processing_output
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import invalid, unsupported
from sagedock.service.sagemaker import regions
from sagedock.service.sagemaker.addresses import as_s3, require_bucket, require_objects
from sagedock.service.sagemaker.images import Placement, place
from sagedock.service.sagemaker.jobs import Ending, PlatformJob
from sagedock.service.sagemaker.kinds import PROCESSING
from sagedock.service.sagemaker.states import JobState
from sagedock.service.state.records import Record
from sagedock.storage.job_folder import PROCESSING_SUFFIX, JobOutput, JobResult

_TOLD_TO_THE_PROGRAM = [
    "ProcessingJobArn",
    "ProcessingJobName",
    "AppSpecification",
    "Environment",
    "ProcessingInputs",
    "ProcessingOutputConfig",
    "ProcessingResources",
    "RoleArn",
    "StoppingCondition",
]
_INPUT_DEFAULTS = {
    "S3DataDistributionType": "FullyReplicated",
    "S3InputMode": "File",
    "S3CompressionType": "None",
    "S3DownloadMode": "StartOfJob",
}


def create_processing_job(account: Account, request: Record) -> Record:
    for data in inputs_of(request):
        require_objects(data.location, account.storage)
    # As they were sent, since the platform would look for any other address on this machine.
    for given in _output_places(request):
        require_bucket(given["S3Uri"], account.storage)
    outputs_of(request)
    regions.check_image(request["AppSpecification"]["ImageUri"])
    state = JobState(uses_gpus=bool(_place(account, request).gpus))
    record = account.records.create(PROCESSING, request, state, ProcessingJobStatus="InProgress")
    return ProcessingWork(account, record).launch()


class ProcessingWork(PlatformJob[JobState]):
    kind, activity, folder_suffix = PROCESSING, "Processing", PROCESSING_SUFFIX

    @property
    def hosts(self) -> list[str]:
        return _hosts(self.record)

    def _inputs(self) -> list[JobInput]:
        return inputs_of(self.record)

    def _outputs(self) -> list[JobOutput]:
        return outputs_of(self.record)

    def _describe(self, stack: ExitStack) -> JobDescription:
        record, hosts = self.record, len(self.hosts)
        self._provide(placement := _place(self.account, record))
        is_isolated = record.get("NetworkConfig", {}).get("EnableNetworkIsolation", False)
        options = placement.options(self.account, record.get("Environment", {}), is_isolated)
        program, *leading = record["AppSpecification"].get("ContainerEntrypoint") or [None]
        told = _job_config(record)
        return JobDescription(
            kind="processing",
            folder=self._folder,
            options=ContainerOptions(**options),
            config_files=processing_config(hosts, told),
            arn=self.arn,
            hosts=hosts,
            command=[*leading, *record["AppSpecification"].get("ContainerArguments", ())],
            entrypoint=program,
            stop_signal="SIGINT",
            inputs=self._inputs(),
            outputs=self._outputs(),
            max_run=told["StoppingCondition"]["MaxRuntimeInSeconds"],
            quiet=True,
        )

    def _ending(self, result: JobResult, error: Exception | None = None) -> Ending:
        self._update(ExitMessage=result.message or None)
        status, reason = super()._ending(result, error)
        return status, f"ClientError: {NOT_TEXT}" if result.reason == NOT_TEXT else reason


def _job_config(record: Record) -> Record:
    """What processingjobconfig.json holds, which spells out what the request left unset."""
    told: Record = {key: record.get(key) for key in _TOLD_TO_THE_PROGRAM}
    unset = dict.fromkeys(("ContainerEntrypoint", "ContainerArguments"))
    cluster = {"VolumeKmsKeyId": None} | told["ProcessingResources"]["ClusterConfig"]
    outputs = {"Outputs": [], "KmsKeyId": None} | record.get("ProcessingOutputConfig", {})
    return told | {
        "AppSpecification": unset | told["AppSpecification"],
        "ProcessingInputs": [
            each | {"S3Input": _INPUT_DEFAULTS | each["S3Input"]}
            for each in record.get("ProcessingInputs", [])
        ],
        "ProcessingOutputConfig": outputs,
        "ProcessingResources": {"ClusterConfig": cluster},
        "StoppingCondition": told["StoppingCondition"] or {"MaxRuntimeInSeconds": 86_400},
    }


def _hosts(request: Record) -> list[str]:
    return host_names(request["ProcessingResources"]["ClusterConfig"].get("InstanceCount", 1))


def _place(account: Account, request: Record) -> Placement:
    instance_type = request["ProcessingResources"]["ClusterConfig"].get("InstanceType", "")
    image = request["AppSpecification"]["ImageUri"]
    return place(account, image, "training", instance_type, len(_hosts(request)))


def inputs_of(request: Record) -> list[JobInput]:
    found = []
    for source in _places(request.get("ProcessingInputs", []), "S3Input"):
        for key, value in (("S3InputMode", "Pipe"), ("S3CompressionType", "Gzip")):
            if source.get(key) == value:
                raise unsupported(f"the {key} {value} in a processing job")
        sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
        is_manifest = source["S3DataType"] == "ManifestFile"
        path, address = source["LocalPath"], source["S3Uri"]
        found.append(processing_input(path, address, sharded=sharded, is_manifest=is_manifest))
    return found


def outputs_of(request: Record) -> list[JobOutput]:
    return [
        processing_output(
            each["LocalPath"], each["S3Uri"], continuous=each["S3UploadMode"] == "Continuous"
        )
        for each in _output_places(request)
    ]


def _output_places(request: Record) -> list[Record]:
    return _places(request.get("ProcessingOutputConfig", {}).get("Outputs", []), "S3Output")


def _places(items: list[Record], key: str) -> list[Record]:
    if not all("LocalPath" in each.get(key, {}) for each in items):
        raise invalid(f"Each input and output needs an {key} with a LocalPath.")
    return [each[key] | {"S3Uri": as_s3(each[key]["S3Uri"])} for each in items]


OPERATIONS = combined(by_name(create_processing_job), ProcessingWork.stopping())
