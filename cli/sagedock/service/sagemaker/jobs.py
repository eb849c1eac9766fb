"""What training, processing and transform jobs share: the queue, the log, and how they end."""

import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import ClassVar, Protocol, TypeVar

from sagedock import events
from sagedock.cancellation import Cancelled, cancelled_by, check_cancelled
from sagedock.handle import Handle
from sagedock.platform.jobs import recovery
from sagedock.platform.jobs.description import JobDescription, JobInput
from sagedock.platform.jobs.run import JobCallbacks, JobRun, JobStage
from sagedock.service.account import Account
from sagedock.service.sagemaker.experiments import lineage
from sagedock.service.sagemaker.images import Placement
from sagedock.service.sagemaker.states import JobState
from sagedock.service.sagemaker.work import (
    INTERNAL_ERROR,
    INTERRUPTED,
    Work,
    logging_to,
    reason_for,
)
from sagedock.service.state.records import Record
from sagedock.storage.job_folder import JobFolder, JobOutput, JobResult

Result = TypeVar("Result")
State = TypeVar("State", bound=JobState)
Ending = tuple[str, str]
"""The final status, and the reason for it."""


class Postponed(Exception):
    """The service is ending, and will finish the job when it next starts."""


class Stoppable(Protocol):
    def stop(self, reason: str) -> None: ...

    def kill(self) -> None: ...


class Job(Work[State]):
    """A job of any kind, from its place in the queue to its final status."""

    activity: ClassVar[str]
    """As in the names of its times: Training."""

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self._inner: Stoppable | None = None
        self._place_in_queue = account.slots.join()
        self._writers: dict[str, Callable[[str], None]] = {}

    @classmethod
    def log_group(cls) -> str:
        return f"/aws/sagemaker/{cls.kind.name}s"

    def stop(self, reason: str = "Stopped by the user") -> None:
        super().stop(reason)
        if self._inner:
            self._inner.stop(reason)

    def kill(self) -> None:
        super().kill()
        if self._inner:
            self._inner.kill()

    @property
    @abstractmethod
    def hosts(self) -> list[str]: ...

    @abstractmethod
    def _execute(self) -> Ending:
        """Run the job. By the time this returns, all that it made is in S3."""

    def _recover(self) -> Ending:
        """End a job that was running when its service ended. Its containers have gone."""
        return "Failed", INTERRUPTED

    def _work(self) -> None:
        account, was_running = self.account, self.state.started
        wanted = account.slots.total if self.state.uses_gpus else len(self.hosts)
        try:
            with ExitStack() as stack:
                if was_running:
                    account.slots.leave(self._place_in_queue)
                else:
                    stack.enter_context(account.slots.turn(self._place_in_queue, wanted))
                account.recovered.wait()
                stack.enter_context(events.listening(logging_to(self._open_log())))
                status, reason = self._recover() if was_running else self._execute()
        except Postponed:
            return
        except Cancelled:
            status, reason = "Stopped", self.stop_reason
        except Exception as error:
            status, reason = "Failed", reason_for(error)
        is_stopping = self._refresh() == "Stopping"
        if status == "Stopped" and account.closing.is_set() and not is_stopping:
            if not self.state.started:
                return
            status, reason = "Failed", INTERRUPTED
        elif reason == INTERRUPTED and is_stopping:
            status, reason = "Stopped", ""
        # Tuning and pipelines run such a job again: it may have failed for want of the service.
        was_cut_off = status != "Stopped" and (was_running or reason == INTERRUPTED)
        fields = self._last_fields(status, reason)
        with suppress(OSError):  # a full disk may cost the lineage, but not the job's result
            lineage.record_job(account, self.kind, self.record, status)
        self._conclude(status, reason, replace(self.state, interrupted=was_cut_off), **fields)

    def _last_fields(self, status: str, reason: str) -> Record:
        return {f"{self.activity}EndTime": time.time()}

    def _mark_started(self) -> None:
        """Record the start, after which a restarted service does not run the job again."""
        check_cancelled()
        self._update(
            replace(self.state, started=True), **{f"{self.activity}StartTime": time.time()}
        )

    def _provide(self, placement: Placement, *listeners: events.Listener) -> None:
        """Say what stands in, and get the image ready."""
        self._update(replace(self.state, notices=placement.notices))
        for notice in placement.notices:
            events.say(notice)
        placement.provide(self.account, *events.listeners(), *listeners)

    def _attach(self, inner: Stoppable) -> None:
        """Pass stops and kills on to the platform's work."""
        self._inner = inner
        if self._stopped.is_set():
            inner.stop(self.stop_reason)

    def _supervise(self, inner: Handle[Result]) -> Result:
        self._attach(inner)
        try:
            return inner.start().wait()
        finally:
            inner.flush()

    def _log(self, host: str, line: bytes) -> None:
        self._writers[host](line.decode(errors="replace"))

    def _open_log(self) -> Callable[[str], None]:
        """Open each host's stream. Returns the first, which also takes our own notices."""
        for host in self.hosts:
            stream = f"{self.name}/{host}-{self.record['CreationTime']:.0f}"
            self._writers[host] = self.account.logs.writer(self.log_group(), stream)
        return self._writers[self.hosts[0]]


class PlatformJob(Job[State]):
    """A training or processing job: the platform runs its description, on this thread."""

    folder_suffix: ClassVar[str] = ""

    @property
    def _folder(self) -> JobFolder:
        return JobFolder(self.account.options.home / "jobs" / (self.name + self.folder_suffix))

    @abstractmethod
    def _inputs(self) -> list[JobInput]: ...

    @abstractmethod
    def _outputs(self) -> list[JobOutput]: ...

    @abstractmethod
    def _describe(self, stack: ExitStack) -> JobDescription:
        """Translate the request. What `stack` holds lasts until the job ends."""

    def _on_stage(self, stage: JobStage) -> None:
        if stage == "running":
            self._mark_started()

    def _on_reading(self, metric: str, host: str, value: float) -> None:
        """Take a value of one of the job's metrics."""

    def _execute(self) -> Ending:
        with ExitStack() as stack:
            callbacks = JobCallbacks(self._on_stage, self._log, self._on_reading)
            run = JobRun(self._describe(stack), self.account.storage, callbacks)
            self._attach(run)
            run.create()
            return self._ending(run.run(), run.error)

    def _recover(self) -> Ending:
        events.say("The service ended while the job ran, so this log may lack its last lines")
        if not self._folder.path.is_dir():
            return super()._recover()
        with self._folder.locked(wait=True), cancelled_by(self._killed):
            if not (record := recovery.load_abandoned(self._folder)):
                return super()._recover()
            if is_format_2 := not record.arn:
                record = recovery.with_service_outputs(record, self.arn, self._outputs())
            if record.arn:
                record = recovery.recover(record, self.account.storage, {})
        status, reason = self._ending(record)
        # That format does not say whether the script took the service's end for that of a pipe.
        is_doubtful = is_format_2 and any(each.mode == "pipe" for each in self._inputs())
        return super()._recover() if status == "Stopped" or is_doubtful else (status, reason)

    def _ending(self, result: JobResult, error: Exception | None = None) -> Ending:
        if result.unfinished and result.unfinished.steps:
            if self.account.closing.is_set():
                raise Postponed
            blame = "ClientError" if result.unfinished.steps == ["upload"] else INTERNAL_ERROR
            return "Failed", f"{blame}: {result.reason}"
        if error:
            return "Failed", reason_for(error)
        return result.status, "AlgorithmError: " * (result.status == "Failed") + result.reason
