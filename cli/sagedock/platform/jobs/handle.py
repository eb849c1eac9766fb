"""A job on a thread of its own, for the commands and the Python API."""

from pathlib import Path
from typing import Self

from sagedock.events import Listener, say
from sagedock.handle import Handle
from sagedock.platform.jobs.description import JobDescription
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.run import JobCallbacks, JobRun, JobStage
from sagedock.platform.jobs.training import describe_training
from sagedock.storage import s3
from sagedock.storage.job_folder import JobResult


class JobHandle(Handle[JobResult]):
    """A training job that runs in the background, as returned by `start_training`.

    `wait` returns a JobResult even if the script fails. It raises only if the job cannot start.
    Leaving a `with` block stops the job if it is still running, and waits for it to end.
    """

    def __init__(self, job: TrainingJob | JobDescription) -> None:
        super().__init__()
        self._job = describe_training(job) if isinstance(job, TrainingJob) else job
        self.folder = self._job.folder
        """The job's folder, with paths such as `path`, `model`, `output` and `log`."""
        self._job_run = JobRun(self._job, s3.users_storage(), JobCallbacks(self._on_stage))

    @property
    def log(self) -> Path:
        """The path of the job's log."""
        return self.folder.log

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric."""
        return dict(self._job_run.metrics.last_values)

    def start(self, *listeners: Listener) -> Self:
        """Create the job's folder and start the job. `start_training` calls this for you."""
        self._job_run.create()
        self.status = "InProgress"
        return super().start(*listeners)

    def stop(self, reason: str = "Stopped by the user") -> None:
        """Ask the job to end gracefully, and return at once. The first reason is kept."""
        self._job_run.stop(reason)
        super().stop(self._job_run.stop_reason)

    def kill(self) -> None:
        """Kill the hosts at once, and pack what they left. Cancels packing if that has begun."""
        super().kill()
        self._job_run.kill()

    def _run(self) -> JobResult:
        self._announce("InProgress")
        result = self._job_run.run()
        for name in self._job.metrics if result.exit_codes else ():
            say(self._job_run.metrics.describe(name))
        self._announce(result.status)
        return result

    def _on_stage(self, stage: JobStage) -> None:
        if stage == "stopping":
            self.stop()
            self._announce("Stopping")
