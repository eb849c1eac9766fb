"""Makes a job's folder and its first record."""

import itertools
import os
import re
import time
import uuid
from pathlib import Path

from sagedock.containers import Runner
from sagedock.events import say
from sagedock.platform.jobs.description import JobDescription
from sagedock.storage.job_folder import JobFolder, JobResult, Step, Unfinished, timestamp
from sagedock.storage.leases import remove_folder
from sagedock.wording import command, option
from sagedock_contract import aws_images
from sagedock_contract.errors import UserError
from sagedock_contract.secrets import hidden

_RESERVE_BYTES = 1 << 17


def check_name(name: str | None) -> None:
    if name and not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise UserError(
            f"{name!r} cannot name a job. Use up to 63 letters, digits and inner hyphens."
        )


def name_folder(jobs_folder: str | Path, name: str | None) -> JobFolder:
    check_name(name)
    name = name or f"job-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return JobFolder(Path(jobs_folder).expanduser().absolute() / name)


def make_folder(job: JobDescription) -> None:
    path = job.folder.path
    if job.arn:  # its service may have ended while it fetched its inputs
        remove_folder(path)
    elif job.reuse_name and path.exists():
        _set_aside(job, JobResult.load(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # It will hold secrets. Containers mount only what is inside, so any UID can still run.
        path.mkdir(mode=0o700)
    except FileExistsError:
        raise UserError(
            f"{path} exists already. Choose another {option('name')}, "
            f"or give {option('reuse_name', True)} if that job did not complete."
        ) from None


def write_first_record(job: JobDescription, runner: Runner) -> JobResult:
    steps: list[Step] = ["run", "pack"]
    steps += ["upload"] if any(each.destination for each in job.outputs) else []
    found = runner.find_image(runner.image)
    record = JobResult(
        job.folder,
        status="InProgress",
        reason="",
        exit_codes={},
        metrics={},
        image=runner.image,
        runner=job.options.runner,
        image_id=runner.image_id,
        row=ours.row.version if (ours := found and found.sagedock_image) else None,
        aws_image=job.options.environment_for("training").get(aws_images.VARIABLE),
        source=None if job.source is None else _absolute(job.source),
        hyperparameters={name: hidden(name, text) for name, text in job.hyperparameters.items()},
        channels={
            re.sub("^(input/data|processing)/", "", each.path): _absolute(each.location)
            for each in job.inputs
        },
        times={"created": timestamp(time.time())},
        unfinished=Unfinished(steps, outputs=list(job.outputs)),
        kind=job.kind,
        arn=job.arn,
    )
    record.save()
    job.folder.scratch.mkdir()
    job.folder.reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros may take no room
    return record


def _set_aside(job: JobDescription, earlier: JobResult) -> None:
    path = earlier.folder.path
    if earlier.unfinished:
        raise UserError(
            f"The job in {path} is not finished. Wait for it, or run: {command('clean', path)}"
        )
    if earlier.status == "Completed":
        raise UserError(f"The job in {path} completed. Choose another {option('name')}.")
    data = (each.archive or each.location for each in job.inputs)
    shared = (each.shared for each in job.outputs if os.path.isabs(each.shared or ""))
    for needed in filter(None, (job.source, *shared, *data)):
        if Path(needed).expanduser().resolve().is_relative_to(path.resolve()):
            raise UserError(
                f"{needed} would move with the earlier job. Choose another {option('name')}."
            )
    # No job's name has a dot.
    names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    say(f"The earlier job is now {path.rename(next(n for n in names if not n.exists()))}")


def _absolute(location: str | Path) -> str:
    path = os.path.expanduser(location)
    return os.path.abspath(path) if os.path.exists(path) else str(location)
