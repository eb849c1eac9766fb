"""Transform jobs."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sagedock import events
from sagedock.containers.server import Server
from sagedock.platform.transforms.inputs import Input, listed_inputs
from sagedock.platform.transforms.settings import TransformJob
from sagedock.platform.transforms.transform import TransformHandle
from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid, unsupported
from sagedock.service.sagemaker.addresses import require_bucket, require_objects
from sagedock.service.sagemaker.hosting.containers import start_container
from sagedock.service.sagemaker.hosting.models import is_multi_model
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.jobs import Job, Outcome
from sagedock.service.sagemaker.kinds import MODEL, TRANSFORM
from sagedock.service.sagemaker.work import logging_to
from sagedock.service.state.records import Record
from sagedock.spelling import some_of
from sagedock.storage import s3

_STRATEGIES = {"MultiRecord": "multi-record", "SingleRecord": "single-record"}


def create_transform_job(account: Account, request: Record) -> Record:
    model, job = account.records.get(MODEL, request["ModelName"]), _translate(request)
    containers = model["_containers"]
    is_direct = model.get("InferenceExecutionConfig", {}).get("Mode") == "Direct"
    if is_direct or any(map(is_multi_model, containers)):
        raise invalid("A transform job takes one model, or containers in series.")
    require_objects(str(job.input))
    require_bucket(str(job.output))
    instance_type = request["TransformResources"]["InstanceType"]
    placements = (place(account, each["Image"], "inference", instance_type) for each in containers)
    record = account.records.create(
        TRANSFORM,
        request,
        TransformJobStatus="InProgress",
        _model=model,
        _uses_gpus=any(each.gpus for each in placements),
    )
    return Transform(account, record).launch()


class Transform(Job):
    kind, activity = TRANSFORM, "Transform"

    @property
    def hosts(self) -> list[str]:
        return [each["ContainerHostname"] for each in self.record["_model"]["_containers"]]

    def _execute(self) -> Outcome:
        self._mark_started()
        handle = _Handle(self.account, self.record, list(self._writers.values()))
        result = self._supervise(handle)
        if handle.status != "Failed":
            return handle.status, handle.stop_reason
        name, cause = next(iter(result.failures.items()))
        return "Failed", f"AlgorithmError: {some_of(list(result.failures))} failed. {name}: {cause}"


class _Handle(TransformHandle):
    def __init__(
        self, account: Account, record: Record, writers: list[Callable[[str], None]]
    ) -> None:
        super().__init__(_translate(record))
        self._account, self._record, self._writers = account, record, writers

    def _find_inputs(self) -> list[Input]:
        source, job = self._record["TransformInput"]["DataSource"]["S3DataSource"], self._job
        found = s3.find_input(source["S3Uri"], is_manifest=source["S3DataType"] == "ManifestFile")
        return listed_inputs(found, job)

    def _start_servers(self, scratch: Path, running: ExitStack) -> list[Server]:
        record, servers = self._record, []
        for number, write in enumerate(self._writers):
            with events.listening(logging_to(write)):
                server, _ = start_container(
                    *(self._account, record["_model"], number, running),
                    instance_type=record["TransformResources"]["InstanceType"],
                    no_grace=self._stopped,
                    environment=record.get("Environment", {}) | self._job.container_environment(),
                )
            servers.append(server)
        return servers


def _translate(request: Record) -> TransformJob:
    given, output = request["TransformInput"], request["TransformOutput"]
    source, split = given["DataSource"]["S3DataSource"], given.get("SplitType", "None")
    if split not in ("None", "Line"):
        raise unsupported(f"the SplitType {split}")
    if source["S3DataType"] not in ("S3Prefix", "ManifestFile"):
        raise unsupported(f"the S3DataType {source['S3DataType']}")
    client, processing = request.get("ModelClientConfig", {}), request.get("DataProcessing", {})
    return TransformJob(
        request["ModelName"],
        source["S3Uri"],
        output["S3OutputPath"],
        content_type=given.get("ContentType") or None,
        accept=output.get("Accept") or None,
        split=split.lower(),
        assemble=output.get("AssembleWith", "None").lower(),
        strategy=_STRATEGIES.get(request.get("BatchStrategy", "")),  # type: ignore[arg-type]
        max_payload_mb=request.get("MaxPayloadInMB"),
        concurrency=request.get("MaxConcurrentTransforms") or None,
        retries=client.get("InvocationsMaxRetries", TransformJob.retries),
        timeout=client.get("InvocationsTimeoutInSeconds", TransformJob.timeout),
        compression=given.get("CompressionType", "None").lower(),
        input_filter=processing.get("InputFilter"),
        join_source=processing.get("JoinSource", "None").lower(),
        output_filter=processing.get("OutputFilter"),
    )


OPERATIONS = by_name(create_transform_job) | Transform.stopping()
