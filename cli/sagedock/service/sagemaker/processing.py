"""Processing jobs."""

from sagedock.platform.jobs.hosts import host_names
from sagedock.platform.processing import Data, ProcessingHandle, ProcessingJob
from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid, unsupported
from sagedock.service.sagemaker.addresses import require_bucket, require_objects
from sagedock.service.sagemaker.images import Placement, place
from sagedock.service.sagemaker.jobs import Job, Outcome
from sagedock.service.sagemaker.kinds import PROCESSING
from sagedock.service.state.records import Record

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


def create_processing_job(account: Account, request: Record) -> Record:
    for data in _inputs(request):
        require_objects(data.location)
    for data in _outputs(request):
        require_bucket(data.location)
    record = account.records.create(
        PROCESSING,
        request,
        ProcessingJobStatus="InProgress",
        _uses_gpus=bool(_place(account, request).gpus),
    )
    return Processing(account, record).launch()


class Processing(Job):
    kind, activity = PROCESSING, "Processing"

    @property
    def hosts(self) -> list[str]:
        return _hosts(self.record)

    def _execute(self) -> Outcome:
        record = self.record
        self._announce_placement(placement := _place(self.account, record))
        is_isolated = record.get("NetworkConfig", {}).get("EnableNetworkIsolation", False)
        job = ProcessingJob(
            entrypoint=record["AppSpecification"].get("ContainerEntrypoint", ()),
            arguments=record["AppSpecification"].get("ContainerArguments", ()),
            inputs=_inputs(record),
            outputs=_outputs(record),
            hosts=len(self.hosts),
            max_run=record.get("StoppingCondition", {}).get("MaxRuntimeInSeconds"),
            description={key: record.get(key) for key in _TOLD_TO_THE_PROGRAM},
            **placement.options(self.account, record.get("Environment", {}), is_isolated),
        )
        self._mark_started()
        result = self._supervise(ProcessingHandle(job, self.account.scratch, on_line=self._log))
        self._update(ExitMessage=result.message or None)
        blame = "AlgorithmError: " if result.status == "Failed" else ""
        return result.status, blame + result.reason


def _hosts(request: Record) -> list[str]:
    return host_names(request["ProcessingResources"]["ClusterConfig"].get("InstanceCount", 1))


def _place(account: Account, request: Record) -> Placement:
    instance_type = request["ProcessingResources"]["ClusterConfig"].get("InstanceType", "")
    image = request["AppSpecification"]["ImageUri"]
    return place(account, image, "training", instance_type, len(_hosts(request)))


def _inputs(request: Record) -> list[Data]:
    found = []
    for source in _places(request.get("ProcessingInputs", []), "S3Input"):
        for key, value in (("S3InputMode", "Pipe"), ("S3CompressionType", "Gzip")):
            if source.get(key) == value:
                raise unsupported(f"the {key} {value} in a processing job")
        is_sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
        is_manifest = source["S3DataType"] == "ManifestFile"
        found.append(Data(source["LocalPath"], source["S3Uri"], is_sharded, is_manifest))
    return found


def _outputs(request: Record) -> list[Data]:
    return [
        Data(each["LocalPath"], each["S3Uri"], continuous=each["S3UploadMode"] == "Continuous")
        for each in _places(
            request.get("ProcessingOutputConfig", {}).get("Outputs", []), "S3Output"
        )
    ]


def _places(items: list[Record], key: str) -> list[Record]:
    if not all("LocalPath" in each.get(key, {}) for each in items):
        raise invalid(f"Each input and output needs an {key} with a LocalPath.")
    return [each[key] for each in items]


OPERATIONS = by_name(create_processing_job) | Processing.stopping()
