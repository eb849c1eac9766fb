"""Makes a job's folder and its first record."""

import itertools
import os
import time
import uuid
from pathlib import Path

from sagedock.containers import Runner
from sagedock.events import say
from sagedock.platform.jobs.channels import archive_of_a_job
from sagedock.platform.jobs.hyperparameters import encode
from sagedock.platform.jobs.request import TrainingJob
from sagedock.spelling import command, option
from sagedock.storage import s3
from sagedock.storage.job_folder import (
    JOB_MODEL,
    JOB_OUTPUT,
    JobFolder,
    JobResult,
    Step,
    Unfinished,
    timestamp,
)
from sagedock_contract.errors import UserError
from sagedock_contract.secrets import hidden

_RESERVE_BYTES = 1 << 17


def name_folder(job: TrainingJob) -> JobFolder:
    name = job.name or f"job-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return JobFolder(Path(job.jobs_folder).expanduser().absolute() / name)


def make_folder(job: TrainingJob, folder: JobFolder) -> None:
    if job.reuse_name and folder.path.exists():
        _set_aside(job, JobResult.load(folder.path))
    folder.path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # It will hold secrets. Containers mount only what is inside, so any UID can still run.
        folder.path.mkdir(mode=0o700)
    except FileExistsError:
        raise UserError(
            f"{folder.path} exists already. Choose another {option('name')}, "
            f"or give {option('reuse_name', True)} if that job did not complete."
        ) from None


def write_first_record(job: TrainingJob, folder: JobFolder, runner: Runner) -> JobResult:
    uploads = {}
    if job.checkpoints and s3.is_address(job.checkpoints):
        uploads[folder.checkpoints.name] = str(job.checkpoints)
    for name in (JOB_MODEL, JOB_OUTPUT) if job.upload else ():
        uploads[name] = f"{str(job.upload).rstrip('/')}/{folder.path.name}/output/{name}"
    steps: list[Step] = ["train", "pack", "upload"] if uploads else ["train", "pack"]
    hyperparameters = encode(job.hyperparameters, for_toolkit=False)
    record = JobResult(
        folder,
        status="InProgress",
        reason="",
        exit_codes={},
        metrics={},
        image=runner.image,
        runner=job.runner,
        image_id=runner.image_id,
        source=None if job.source is None else _absolute(job.source),
        hyperparameters={name: hidden(name, text) for name, text in hyperparameters.items()},
        channels={name: _absolute(location) for name, location in job.channels.items()},
        times={"created": timestamp(time.time())},
        unfinished=Unfinished(steps, uploads=uploads),
    )
    record.save()
    folder.scratch.mkdir()
    folder.reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros may take no room
    return record


def _set_aside(job: TrainingJob, earlier: JobResult) -> None:
    path = earlier.folder.path
    if earlier.unfinished:
        raise UserError(
            f"The job in {path} is not finished. Wait for it, or run: {command('clean', path)}"
        )
    if earlier.status == "Completed":
        raise UserError(f"The job in {path} completed. Choose another {option('name')}.")
    data = (archive_of_a_job(job, location) or location for location in job.channels.values())
    for needed in filter(None, (job.source, job.checkpoints, job.hook_config, *data)):
        if Path(needed).expanduser().resolve().is_relative_to(path.resolve()):
            raise UserError(
                f"{needed} would move with the earlier job. Choose another {option('name')}."
            )
    # No job's name has a dot.
    names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    say(f"The earlier job is now {path.rename(next(n for n in names if not n.exists()))}")


def _absolute(location: str | Path) -> str:
    path = Path(location).expanduser()
    return os.path.abspath(path) if path.exists() else str(location)
