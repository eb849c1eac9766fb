"""Finishes the jobs of commands that died, and removes what they left. Live runs hold leases."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sagedock.containers.hosts import GRACE_SECONDS
from sagedock.containers.recovery import AbandonedHosts
from sagedock.events import say
from sagedock.platform.endpoints import async_calls
from sagedock.platform.jobs import finishing, recovery
from sagedock.storage import leases
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock.storage.s3 import Storage
from sagedock_contract.errors import UserError


def clean(
    named_jobs: Iterable[Path],
    skips_upload: Callable[[Path], bool],
    storage: Storage,
    grace_seconds: int = GRACE_SECONDS,
) -> dict[Path, JobResult | None]:
    """Finish the abandoned jobs, and the named ones, which need no lease. Remove what is left.

    Returns each unfinished job's result, or None after an error.
    """
    with leases.abandoned() as found:
        jobs = [(Path(each.facts["folder"]), each) for each in found if each.kind == "job"]
        folders = dict.fromkeys([*(path for path, _ in jobs), *named_jobs])
        hosts = AbandonedHosts(found)
        running = {base.parent for base in hosts.running()}
        for folder in map(JobFolder, folders):
            if folder.scratch in running:
                # The folder may have been deleted, and its name taken by a live job.
                with suppress(UserError, OSError), folder.locked() as is_locked:
                    if is_locked:
                        finishing.note_stop(JobResult.load(folder.path), recovery.DIED)
        exit_codes = hosts.end(grace_seconds)
        for lease in found:
            if lease.kind == "folder":
                leases.remove_folder(Path(lease.facts["path"]))
                lease.release()
        if removed := [each for each in found if each.kind != "job"]:
            say(f"Removed {leases.tally(removed)}")
        async_calls.fail_abandoned(found, storage)
        results: dict[Path, JobResult | None] = {}
        for path in folders:
            try:
                if result := _finish_job(JobFolder(path), exit_codes, skips_upload, storage):
                    results[path] = result
            except (UserError, OSError) as error:
                say(str(error))
                results[path] = None
        for path, lease in jobs:
            if path not in results or ((result := results[path]) and not result.unfinished):
                lease.release()
    return results


def _finish_job(
    folder: JobFolder,
    exit_codes: Mapping[Path, int | None],
    skips_upload: Callable[[Path], bool],
    storage: Storage,
) -> JobResult | None:
    if not folder.path.is_dir():
        return None
    with folder.locked() as is_locked:
        if not (record := recovery.load_abandoned(folder) if is_locked else None):
            return None
        if record.arn or not (left := record.unfinished):
            # A service's addresses are in its own S3, so only it may upload.
            if (record := recovery.recover(record, None, exit_codes)).unfinished:
                say(f"The job {folder.name} is left for its service. {record.reason}")
            return None
        if skips_upload(folder.path):
            steps = [step for step in left.steps if step != "upload"]
            record = replace(record, unfinished=replace(left, steps=list(steps)))
        return recovery.recover(record, storage, exit_codes)
