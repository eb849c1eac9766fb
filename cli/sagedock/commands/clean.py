from contextlib import suppress
from pathlib import Path

import click

from sagedock.commands import options
from sagedock.commands.train import report
from sagedock.events import say
from sagedock.platform import cleaning
from sagedock.storage import s3
from sagedock.storage.job_folder import JobResult, find_job, jobs_in
from sagedock_contract.errors import UserError


@click.command()
@click.argument("jobs", nargs=-1, metavar="[JOB]...")
@options.jobs_folder
@click.option(
    "--no-upload", is_flag=True, help="Cancel the pending uploads of each JOB, or of all jobs."
)
def clean(jobs: tuple[str, ...], jobs_folder: str, no_upload: bool) -> int:
    """Finish the jobs of commands that died, and remove their containers and temporary files.

    A job that is still running without its command is stopped gracefully, then packed and
    uploaded. Failed packing and uploads are retried. Running commands are not affected.

    Name a JOB if it is outside the jobs folder and was not started by you on this machine.
    """
    named = [find_job(job, jobs_folder) for job in jobs]

    def skips_upload(folder: Path) -> bool:
        return no_upload and (not named or any(map(folder.samefile, named)))

    unfinished = filter(_is_unfinished, jobs_in(jobs_folder))
    results = cleaning.clean([*named, *unfinished], skips_upload, s3.users_storage())
    for result in filter(None, results.values()):
        say(f"The job {result.folder.path.name}:")
        report(result)
    if not results:
        say("No job is left to finish")
    return int(any(not result or result.unfinished for result in results.values()))


def _is_unfinished(folder: Path) -> bool:
    with suppress(UserError):
        return bool(JobResult.load(folder).unfinished)
    return False
