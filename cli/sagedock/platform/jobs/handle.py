"""A training job from start to end."""

import math
import threading
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from sagedock.cancellation import Cancelled, cancelled_by
from sagedock.events import Listener, say
from sagedock.images.catalogue import Image
from sagedock.platform.debugger import Verdict, describe
from sagedock.platform.handle import Handle
from sagedock.platform.jobs import creation, finishing
from sagedock.platform.jobs.channels import check_channels
from sagedock.platform.jobs.hosts import GRACE_SECONDS, TOO_LONG, started_hosts
from sagedock.platform.jobs.inputs import JobInputs
from sagedock.platform.jobs.metrics import MetricReader, compile_patterns
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.rules import watching
from sagedock.spelling import option
from sagedock.storage.appending import AppendedFile
from sagedock.storage.job_folder import JobResult, Status, timestamp
from sagedock.storage.leases import Lease, remove_folder
from sagedock_contract.errors import UserError
from sagedock_contract.status import TrainStatus


class JobHandle(Handle[JobResult]):
    """A training job that runs in the background, as returned by `start_training`.

    `wait` returns a JobResult even if the script fails. It raises only if the job cannot start.
    Leaving a `with` block stops the job if it is still running, and waits for it to end.
    """

    def __init__(self, job: TrainingJob) -> None:
        super().__init__()
        check_channels(job)
        self._job = job
        self.folder = creation.name_folder(job)
        """The job's folder, with paths such as `path`, `model`, `output` and `log`."""
        self._metric_reader = MetricReader(compile_patterns(job.metrics), self.folder)
        self._runner = job.make_runner("training")
        if job.shell and job.image and not Image.identify(job.image):
            raise UserError(
                f"{job.image} is not built on a sagedock image, so it would train rather than "
                f"open a shell. Leave out {option('shell')}."
            )
        self._exit_codes: dict[str, int] = {}
        self._has_run = self._finishing = False
        self._finishing_cancelled = threading.Event()

    @property
    def log(self) -> Path:
        """The path of the job's log."""
        return self.folder.log

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric."""
        return dict(self._metric_reader.metrics.last_values)

    def start(self, *listeners: Listener) -> Self:
        """Create the job's folder and start the job. `start_training` calls this for you."""
        with ExitStack() as held, ExitStack() as undoing:
            self._lease = Lease.take("job", folder=self.folder.path)
            held.callback(self._lease.abandon)
            undoing.callback(self._lease.release)
            creation.make_folder(self._job, self.folder)
            undoing.callback(remove_folder, self.folder.path)
            held.enter_context(self.folder.locked(wait=True))
            self._record = creation.write_first_record(self._job, self.folder, self._runner)
            undoing.pop_all()
            self._held = held.pop_all()
        self.status = "InProgress"
        return super().start(*listeners)

    def kill(self) -> None:
        """Kill the hosts at once, and pack what they left. Cancels packing if that has begun."""
        super().kill()
        if self._finishing:
            self._finishing_cancelled.set()

    def _run(self) -> JobResult:
        self._announce("InProgress")
        with self._held:
            try:
                status, reason = self._train()
            except Cancelled:
                status, reason = "Stopped", self.stop_reason
            except Exception as error:
                if not self._has_run:
                    remove_folder(self.folder.path)  # which frees the name
                    self._lease.release()
                    raise
                status, reason = "Failed", str(error) or repr(error)
            self._finishing = True
            metrics = self._metric_reader.metrics
            record = finishing.trained(self._record, status, reason, self._exit_codes, time.time())
            with cancelled_by(self._finishing_cancelled):
                result = finishing.finish(record, metrics)
            if not result.unfinished:
                self._lease.release()
        for name in self._job.metrics if self._has_run else ():
            say(metrics.describe(name))
        self._announce(result.status)
        return result

    def _train(self) -> tuple[Status, str]:
        """Start the hosts, and start them once more if a spot interruption is to be simulated."""
        job = self._job
        with cancelled_by(self._stopped):
            inputs = self._fetch_inputs()
        if self._stopped.is_set():
            raise Cancelled
        say(f"Training with {self._runner.image} in {self.folder.path}")
        self.folder.log.touch()
        deadline = time.monotonic() + (job.max_run or math.inf)
        with closing(AppendedFile(self.folder.log)) as log, closing(self._metric_reader):
            for script_seconds in (job.interrupt_after or math.inf, math.inf):
                if self._attempt(inputs, log, deadline, script_seconds):
                    return finishing.judge(self.folder, self._exit_codes)
                if self._must_stop(deadline):
                    break
                if not any(inputs.checkpoints.iterdir()):
                    say("The job left nothing in /opt/ml/checkpoints, so all its work is lost.")
                say("Spot interruption: starting again, with only the checkpoints kept.")
        return "Stopped", self.stop_reason

    def _attempt(
        self, inputs: JobInputs, log: AppendedFile, deadline: float, script_seconds: float
    ) -> bool:
        """Whether the hosts ended by themselves."""
        job, runner = self._job, self._runner
        launches = inputs.lay_out(runner)
        assert self._record.unfinished
        left = replace(
            self._record.unfinished,
            bases={host: str(runner.base_as_seen(each.base)) for host, each in launches.items()},
            mounts={host: runner.mounts_of(each) for host, each in launches.items()},
        )
        self._record = replace(self._record, entry_point=inputs.entry_point, unfinished=left)
        self._record.save()

        script_start = math.inf

        def on_line(host: str, line: bytes) -> None:
            log.write((f"{host} | ".encode() if job.hosts > 1 else b"") + line + b"\n")
            self._read(host, line)

        def is_time() -> bool:
            nonlocal script_start
            if (found := hosts.status(job.host_names[0])) and found.stage == "preparing":
                script_start = time.monotonic()
            elif found:
                self._note_script_start(found)
            return self._must_stop(deadline) or time.monotonic() > script_start + script_seconds

        with (
            self._watching(),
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

    def _fetch_inputs(self) -> JobInputs:
        return JobInputs(self._job, self.folder)

    def _read(self, host: str, line: bytes) -> None:
        self._metric_reader.read(host, line)

    def _watching(self) -> AbstractContextManager[None]:
        def on_verdict(verdict: Verdict) -> None:
            if self._job.stop_on_rule and verdict["status"] == "fired":
                self.stop(describe(verdict))

        return watching(self._job, self._job.rules, self.folder, on_verdict, self._killed.is_set)

    def _announce_stop(self) -> None:
        say(f"Stopping the job, which has {GRACE_SECONDS} s to save its work.")
        if self._stopped.is_set():
            self._announce("Stopping")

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
