"""A job from start to end, on its caller's thread."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from sagedock.cancellation import Cancelled, cancelled_by, check_cancelled
from sagedock.containers import Launch
from sagedock.containers.hosts import GRACE_SECONDS, TOO_LONG, started_hosts
from sagedock.events import say, start_thread
from sagedock.platform.jobs import creation, finishing
from sagedock.platform.jobs.delivery import Delivery
from sagedock.platform.jobs.description import JobDescription
from sagedock.platform.jobs.metrics import MetricReader, compile_patterns
from sagedock.platform.jobs.pipes import Pipes
from sagedock.platform.jobs.recovery import DIED
from sagedock.platform.jobs.rules import watching
from sagedock.platform.jobs.trees import HostTrees
from sagedock.storage.appending import AppendedFile
from sagedock.storage.job_folder import JobResult, Status, timestamp
from sagedock.storage.leases import Lease, remove_folder
from sagedock.storage.s3 import Storage
from sagedock_contract.errors import UserError
from sagedock_contract.status import TrainStatus

JobStage = Literal["running", "stopping", "finishing"]


@dataclass(frozen=True)
class JobCallbacks:
    """What the caller is told. Lines and readings come on other threads."""

    on_stage: Callable[[JobStage], None] = lambda _: None
    """Called before each stage."""
    on_line: Callable[[str, bytes], None] = lambda host, line: None
    on_reading: Callable[[str, str, float], None] = lambda metric, host, value: None


class JobRun:
    """One run of a job: `create`, and then `run`. Any thread may stop or kill it."""

    def __init__(self, job: JobDescription, storage: Storage, callbacks: JobCallbacks) -> None:
        self._job, self._storage, self._callbacks = job, storage, callbacks
        self._metric_reader = MetricReader(compile_patterns(job.metrics), job.folder)
        self._runner = job.options.make_runner("training")
        self.metrics = self._metric_reader.metrics
        self.stop_reason = ""
        self.error: Exception | None = None
        """What made the job fail, if its program did not."""
        self._exit_codes: dict[str, int] = {}
        self._has_run = self._finishing = False
        self._stopped, self._killed = threading.Event(), threading.Event()
        self._finishing_cancelled = threading.Event()

    def create(self) -> None:
        """Make the job's folder and its first record."""
        folder = self._job.folder
        with ExitStack() as held, ExitStack() as undoing:
            self._lease = Lease.take("job", folder=folder.path)
            held.callback(self._lease.abandon)
            undoing.callback(self._lease.release)
            creation.make_folder(self._job)
            undoing.callback(remove_folder, folder.path)
            held.enter_context(folder.locked(wait=True))
            self._record = creation.write_first_record(self._job, self._runner)
            self._delivery = Delivery(self._record, self._storage)
            undoing.pop_all()
            self._held = held.pop_all()

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self._stopped.set()

    def kill(self) -> None:
        """Cut short the hosts' grace after a stop or, if they have gone, packing and uploading."""
        self._killed.set()
        if self._finishing:
            self._finishing_cancelled.set()

    def run(self) -> JobResult:
        """Run the hosts, and deliver what they left. Raises if a command's job cannot start."""
        job = self._job
        with self._held, cancelled_by(self._finishing_cancelled):
            try:
                status, reason = self._run_hosts()
            except Cancelled:
                status, reason = "Stopped", self.stop_reason
            except Exception as error:
                if not (self._has_run or job.arn):
                    remove_folder(job.folder.path)  # which frees the name
                    self._lease.release()
                    raise
                self.error = error
            if self.error:
                status, reason = "Failed", str(self.error) or repr(self.error)
            self._finishing, record = True, self._record
            if self._has_run:
                self._callbacks.on_stage("finishing")
            elif record.unfinished:
                record = replace(record, unfinished=replace(record.unfinished, bases={}))
            record = finishing.after_run(record, status, reason, self._exit_codes, time.time())
            result = finishing.finish(record, self.metrics, self._delivery)
            # A service finds its own unfinished jobs.
            if not result.unfinished or job.arn:
                self._lease.release()
        return result

    def _run_hosts(self) -> tuple[Status, str]:
        """Start the hosts, and start them once more if a spot interruption is to be simulated."""
        job, folder = self._job, self._job.folder
        with cancelled_by(self._stopped):
            self._delivery.restore()
            trees = HostTrees(job, self._runner, self._storage)
            launches = trees.lay_out()
            check_cancelled()
            self._callbacks.on_stage("running")
        say(f"{job.kind.title()} with {self._runner.image} in {folder.path}")
        folder.log.touch()
        deadline = time.monotonic() + (job.max_run or math.inf)
        with closing(AppendedFile(folder.log)) as log, closing(self._metric_reader):
            attempt = partial(self._attempt, trees, log, deadline)
            ended = attempt(launches, job.interrupt_after or math.inf)
            if not (ended or self._must_stop(deadline)):
                restored = (each.shared for each in job.outputs if each.path == "checkpoints")
                if not any(any((folder.path / each).iterdir()) for each in restored if each):
                    say("The job left nothing in /opt/ml/checkpoints, so all its work is lost.")
                say("Spot interruption: starting again, with only the checkpoints kept.")
                ended = attempt(trees.lay_out(), math.inf)
        if ended:
            return finishing.outcome_of(folder, self._exit_codes)
        return "Stopped", self.stop_reason

    def _attempt(
        self,
        trees: HostTrees,
        log: AppendedFile,
        deadline: float,
        launches: dict[str, Launch],
        script_seconds: float,
    ) -> bool:
        """Start the hosts once. Returns whether they ended by themselves."""
        job, runner = self._job, self._runner
        assert self._record.unfinished
        left = replace(
            self._record.unfinished,
            bases={host: str(runner.base_as_seen(each.base)) for host, each in launches.items()},
            mounts={host: runner.mounts_of(each) for host, each in launches.items()},
        )
        if trees.pipes:  # its program would take our death for the end of the data, and exit 0
            left = replace(left, status="Stopped", reason=DIED)
        self._record = replace(self._record, entry_point=trees.entry_point, unfinished=left)
        self._record.save()

        def on_line(host: str, line: bytes) -> None:
            log.write((f"{host} | ".encode() if job.hosts > 1 else b"") + line + b"\n")
            self._callbacks.on_line(host, line)
            text = line.replace(b"\t", job.tab_in_metrics)
            for metric, value in self._metric_reader.read(host, text):
                self._callbacks.on_reading(metric, host, value)

        script_start = math.inf

        def is_time() -> bool:
            nonlocal script_start
            if (found := hosts.status(job.host_names[0])) and found.stage == "preparing":
                script_start = time.monotonic()
            elif found:
                self._note_script_start(found)
            return self._must_stop(deadline) or time.monotonic() > script_start + script_seconds

        with (
            self._feeding(trees.pipes),
            self._delivery.syncing(left),
            watching(job, self.stop, self._killed.is_set),
            started_hosts(runner, launches, on_line=on_line, echo=not job.quiet) as hosts,
        ):
            self._has_run, self._exit_codes = True, hosts.exit_codes
            script_start = time.monotonic()
            ended = hosts.wait(until=is_time)
            if found := hosts.status(job.host_names[0]):
                self._note_script_start(found)
            if not ended:
                finishing.note_stop(self._record, self.stop_reason)
            hosts.stop(self._killed.is_set, self._announce_stop)
        return ended

    @contextmanager
    def _feeding(self, all_pipes: list[Pipes]) -> Iterator[None]:
        """Feed the pipes. One that breaks looks like the end of the data, so it fails the job."""
        ended = threading.Event()

        def feed(pipes: Pipes) -> None:
            try:
                pipes.feed(ended)
            except Exception as error:
                if not ended.is_set():
                    self.error = UserError(f"A channel's pipe broke: {error}")
                    self.stop(str(self.error))

        for pipes in all_pipes:
            start_thread(partial(feed, pipes))
        try:
            yield
        finally:
            ended.set()

    def _announce_stop(self) -> None:
        say(f"Stopping the job, which has {GRACE_SECONDS} s to save its work.")
        if self._stopped.is_set():
            self._callbacks.on_stage("stopping")

    def _must_stop(self, deadline: float) -> bool:
        if time.monotonic() > deadline:
            self.stop(f"{TOO_LONG}, {self._job.max_run or 0:g} s")
        return self._stopped.is_set()

    def _note_script_start(self, found: TrainStatus) -> None:
        record = self._record
        if found.stage == "running" and "script_started" not in record.times:
            times = {**record.times, "script_started": timestamp(time.time())}
            self._record = replace(record, packages=dict(found.packages), times=times)
            with suppress(OSError):
                self._record.save()
