"""A training job, from its request to its artifacts in S3."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from sagedock import events
from sagedock.cancellation import cancelled_by
from sagedock.platform.jobs.handle import JobHandle
from sagedock.platform.jobs.hosts import TOO_LONG, host_names
from sagedock.platform.jobs.metrics import MetricReader, compile_patterns
from sagedock.platform.jobs.request import TrainingJob
from sagedock.service.account import Account
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.jobs import Job, Outcome, Postponed
from sagedock.service.sagemaker.kinds import TRAINING
from sagedock.service.sagemaker.training.inputs import (
    RequestInputs,
    hyperparameter,
    job_address,
    mode_of,
    synced_folders,
)
from sagedock.service.sagemaker.training.pipes import Pipes
from sagedock.service.sagemaker.training.rules import REPORT, Rules
from sagedock.service.sagemaker.work import INTERRUPTED, reason_for
from sagedock.service.state.records import Record
from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_RECORD, JobFolder, JobResult
from sagedock.storage.leases import remove_folder, temporary_folder
from sagedock.storage.mirror import Mirror, mirroring
from sagedock_contract import archives
from sagedock_contract.errors import UserError
from sagedock_contract.paths import END_OF_JOB_MARKER


def report_address(record: Record) -> str:
    return f"{job_address(record, record['OutputDataConfig']['S3OutputPath'])}/rule-output/{REPORT}"


def transition(record: Record, status: str, message: str) -> Record:
    """The fields that move a job to another secondary status."""
    now, earlier = time.time(), record.get("SecondaryStatusTransitions", [])
    ended = [{"EndTime": now} | each for each in earlier]
    new = {"Status": status, "StartTime": now, "StatusMessage": message}
    return {"SecondaryStatus": status, "SecondaryStatusTransitions": [*ended, new]}


class Training(Job):
    kind, activity = TRAINING, "Training"

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self.folder = JobFolder(account.options.home / "jobs" / self.name)
        self.rules = Rules(record, self._update, self.stop)
        self.failure: str | None = None
        """Something other than the script that made it fail."""
        definitions = record["AlgorithmSpecification"].get("MetricDefinitions", [])
        patterns = compile_patterns({each["Name"]: each["Regex"] for each in definitions})
        self._metrics = MetricReader(patterns, self.folder)

    @property
    def hosts(self) -> list[str]:
        return host_names(self.record["ResourceConfig"]["InstanceCount"])

    def read(self, host: str, line: bytes) -> None:
        self._log(host, line)
        # SageMaker's patterns see a tab as syslog spells it.
        for name, value in self._metrics.read(host, line.replace(b"\t", b"#011")):
            if math.isfinite(value):
                self.account.logs.add_reading(self.name, name, host, value)

    def begin(self) -> None:
        self._mark_started()
        self._enter("Training", "Training is in progress")

    def _execute(self) -> Outcome:
        record = self.record
        image = record["AlgorithmSpecification"]["TrainingImage"]
        instance_type = record["ResourceConfig"]["InstanceType"]
        placement = place(self.account, image, "training", instance_type, len(self.hosts))
        self._announce_placement(placement)
        is_isolated = record["EnableNetworkIsolation"]
        code = hyperparameter(record, "sagemaker_submit_directory")
        environment = {"TRAINING_JOB_ARN": self.arn, **record.get("Environment", {})}
        job = TrainingJob(
            name=self.name,
            jobs_folder=self.folder.path.parent,
            source=code if s3.is_address(code) and not is_isolated else None,
            hosts=len(self.hosts),
            max_run=record["StoppingCondition"].get("MaxRuntimeInSeconds"),
            quiet=True,
            **placement.options(self.account, environment, is_isolated),
        )
        remove_folder(self.folder.path)  # from a service that ended before the job began
        self._enter("Downloading", "Downloading input data")
        handle = _Handle(job, self)
        with closing(self._metrics):
            result = self._supervise(handle)
        values = self._metrics.metrics.last_values
        final = {name: value for name, value in values.items() if math.isfinite(value)}
        self._update(
            FinalMetricDataList=[
                {"MetricName": name, "Value": value, "Timestamp": time.time()}
                for name, value in final.items()
            ],
            _objective=final.get(hyperparameter(record, "_tuning_objective_metric")),
        )
        return self._publish(result, handle.mirrors)

    def _recover(self) -> Outcome:
        if not (self.folder.path / JOB_RECORD).exists():
            return "Failed", INTERRUPTED
        result = JobResult.load(self.folder.path)
        events.say("The service ended while the job ran, so this log may lack its last lines")
        mirrors = [each.mirror(self.folder) for each in synced_folders(self.record)]
        channels = self.record.get("InputDataConfig", [])
        if any(mode_of(self.record, each) == "Pipe" for each in channels):
            self.failure = INTERRUPTED  # the script took the service's end for that of its data
        # Without the end of the log its last metrics are not known, so it reports none.
        status, reason = self._publish(result, mirrors)
        return ("Failed", INTERRUPTED) if status == "Stopped" else (status, reason)

    def _publish(self, result: JobResult, mirrors: list[Mirror]) -> Outcome:
        """The job's folder goes only once all that it holds is in S3."""
        if result.unfinished:
            if self.account.closing.is_set():
                raise Postponed
            raise OSError(f"Cannot save the job, which is in {self.folder.path}. {result.reason}")
        if self.record.get("_started"):
            self._enter("Uploading", "Uploading the model and outputs")
            try:
                with cancelled_by(threading.Event()):  # a job that was stopped is saved too
                    self._upload(mirrors)
            except UserError as error:
                raise UserError(f"{error} What the job left is in {self.folder.path}.") from None
        remove_folder(self.folder.path)
        if self.failure:
            return "Failed", self.failure
        blame = "AlgorithmError: " if result.status == "Failed" else ""
        return result.status, blame + result.reason

    def _upload(self, mirrors: list[Mirror]) -> None:
        folder, output = self.folder, self.record["OutputDataConfig"]
        if "DebugHookConfig" in self.record:
            folder.tensors.mkdir(exist_ok=True)
            (folder.tensors / END_OF_JOB_MARKER).unlink(missing_ok=True)
            (folder.tensors / END_OF_JOB_MARKER).touch()
        for mirror in mirrors:
            mirror.update()
        address = f"{job_address(self.record, output['S3OutputPath'])}/output"
        for archive in (folder.model, folder.output):
            if output["CompressionType"] == "GZIP":
                s3.upload(archive, f"{address}/{archive.name}")
                continue
            with temporary_folder(folder.path) as scratch:
                archives.unpack(archive, scratch / "files")
                s3.upload(scratch / "files", f"{address}/{archive.name.removesuffix('.tar.gz')}")
        if folder.collisions.exists():
            s3.upload(folder.collisions, f"{address}/collisions")
            events.say(f"The files that were set aside are in {address}/collisions/")
        if (folder.path / REPORT).exists():
            s3.upload(folder.path / REPORT, report_address(self.record))
            self._update(_has_report=True)

    def _last_fields(self, status: str, reason: str) -> Record:
        self.rules.give_up()
        started = self.record.get("TrainingStartTime")
        seconds = started and math.ceil(time.time() - started)
        is_late = status == "Stopped" and reason.startswith(TOO_LONG)
        secondary = "MaxRuntimeExceeded" if is_late else status
        return super()._last_fields(status, reason) | {
            **transition(self.record, secondary, reason[:1024] or f"Training job {status.lower()}"),
            "TrainingTimeInSeconds": seconds,
            "BillableTimeInSeconds": seconds,
        }

    def _enter(self, status: str, message: str) -> None:
        self._update(**transition(self.record, status, message))


class _Handle(JobHandle):
    def __init__(self, job: TrainingJob, owner: Training) -> None:
        super().__init__(job)
        self._owner = owner
        self.mirrors: list[Mirror] = []

    def _fetch_inputs(self) -> RequestInputs:
        self._inputs = RequestInputs(self._job, self.folder, self._owner.record)
        self.mirrors = self._inputs.mirrors
        return self._inputs

    def _read(self, host: str, line: bytes) -> None:
        self._owner.read(host, line)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        ended = threading.Event()
        with ExitStack() as stack:
            stack.callback(ended.set)
            for pipes in self._inputs.pipes:
                events.start_thread(partial(self._feed, pipes, ended))
            self._owner.begin()
            stack.enter_context(mirroring(self.mirrors))
            stack.enter_context(
                self._owner.rules.watch(self._job, self.folder, self._killed.is_set)
            )
            yield

    def _feed(self, pipes: Pipes, ended: threading.Event) -> None:
        """To the script, a pipe that broke looks like the end of the data. So the job must fail."""
        try:
            pipes.feed(ended)
        except Exception as error:
            if not ended.is_set():
                self._owner.failure = reason_for(UserError(f"A channel's pipe broke: {error}"))
                self.stop()
