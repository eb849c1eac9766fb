"""Transform jobs."""

from dataclasses import asdict, replace
from datetime import UTC, datetime

from sagedock.platform.transforms.capture import write_manifest
from sagedock.platform.transforms.inputs import SUFFIX, listed_inputs
from sagedock.platform.transforms.settings import TransformJob
from sagedock.platform.transforms.transform import TransformHandle
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import unsupported
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.addresses import as_s3, require_bucket, require_objects
from sagedock.service.sagemaker.hosting.containers import describe_containers
from sagedock.service.sagemaker.hosting.models import copy_of_model, require_servers
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.jobs import Job
from sagedock.service.sagemaker.kinds import TRANSFORM
from sagedock.service.sagemaker.states import TransformState
from sagedock.service.state.records import Record
from sagedock.storage.leases import temporary_folder
from sagedock.storage.marks import MarkingStorage
from sagedock.storage.s3 import S3Object, Storage
from sagedock_contract import aws
from sagedock_contract.text import some_of

_STRATEGIES = {"MultiRecord": "multi-record", "SingleRecord": "single-record"}


def create_transform_job(account: Account, request: Record) -> Record:
    model, job = copy_of_model(account, request["ModelName"]), _translate(request)
    rules.check("transform model", asdict(model))
    require_servers(account, model)
    if capture := request.get("DataCaptureConfig"):
        require_bucket(as_s3(capture["DestinationS3Uri"]), account.storage)
    require_objects(str(job.input), account.storage)
    require_bucket(str(job.output), account.storage)
    instance_type = request["TransformResources"]["InstanceType"]
    placements = (place(account, c["Image"], "inference", instance_type) for c in model.containers)
    state = TransformState(model=model, uses_gpus=any(each.gpus for each in placements))
    record = account.records.create(TRANSFORM, request, state, TransformJobStatus="InProgress")
    return Transform(account, record).launch()


class Transform(Job[TransformState]):
    kind, activity = TRANSFORM, "Transform"

    @property
    def hosts(self) -> list[str]:
        return [each["ContainerHostname"] for each in self.state.model.containers]

    def _execute(self) -> tuple[str, str]:
        self._mark_started()
        account, record, job = self.account, self.record, _translate(self.record)
        storage = MarkingStorage(account.storage, self.arn)
        source = record["TransformInput"]["DataSource"]["S3DataSource"]
        is_manifest = source["S3DataType"] == "ManifestFile"
        objects = storage.find_input(str(job.input), is_manifest=is_manifest)
        containers = describe_containers(
            account,
            self.state.model,
            list(self._writers.values()),
            record["TransformResources"]["InstanceType"],
            environment=record.get("Environment", {})
            | job.container_environment()
            | {"TRANSFORM_JOB_ARN": self.arn, "TRANSFORM_JOB_NAME": self.name},
        )
        self._update(replace(self.state, notices=[n for c in containers for n in c.notices]))
        inputs = listed_inputs(objects, job, storage)
        capture = record.get("DataCaptureConfig", {})
        handle = TransformHandle(
            job,
            storage,
            inputs=inputs,
            containers=containers,
            scratch=account.scratch,
            inference_time=self._start_time if capture.get("GenerateInferenceId") else None,
        )
        result = self._supervise(handle)
        if handle.status == "Completed" and capture:
            self._write_manifests(objects, str(job.output), storage)
        if handle.status == "Stopped" and self._refresh() == "Stopping":
            storage.withdraw(str(job.output))  # StopTransformJob keeps no output
        if handle.status != "Failed":
            return handle.status, handle.stop_reason
        name, cause = next(iter(result.failures.items()))
        return "Failed", f"AlgorithmError: {some_of(list(result.failures))} failed. {name}: {cause}"

    @property
    def _start_time(self) -> datetime:
        return datetime.fromtimestamp(self.record["TransformStartTime"], UTC)

    def _write_manifests(self, inputs: list[S3Object], output: str, storage: Storage) -> None:
        root = as_s3(self.record["DataCaptureConfig"]["DestinationS3Uri"]).rstrip("/")
        bucket, prefix = aws.split_s3_folder(output)
        names = (each.name.with_name(each.name.name + SUFFIX) for each in inputs)
        outputs = [S3Object(bucket, f"{prefix}{name}", name) for name in names]
        with temporary_folder(self.account.scratch) as scratch:
            for folder, objects in (("input", inputs), ("output", outputs)):
                write_manifest(objects, f"{root}/{folder}", self._start_time, storage, scratch)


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
        as_s3(source["S3Uri"]),
        as_s3(output["S3OutputPath"]),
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


OPERATIONS = combined(by_name(create_transform_job), Transform.stopping())
