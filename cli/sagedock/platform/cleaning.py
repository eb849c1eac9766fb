"""Finishes the jobs of commands that died, and removes what they left. Live runs hold leases."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sagedock.containers.docker import containers_using
from sagedock.containers.process import processes_of, processes_using, stop_abandoned
from sagedock.events import progress, say, thread_pool
from sagedock.images import leftovers
from sagedock.images.engine import engine_problem
from sagedock.platform.jobs import finishing
from sagedock.platform.jobs.hosts import GRACE_SECONDS
from sagedock.platform.jobs.metrics import Metrics
from sagedock.spelling import some_of
from sagedock.storage import leases
from sagedock.storage.job_folder import JOB_RECORD, JobFolder, JobResult, Status
from sagedock.storage.leases import Lease
from sagedock_contract.errors import UserError
from sagedock_contract.files import remove_drafts
from sagedock_contract.paths import Layout

DIED = "Its command died"


def clean(
    named_jobs: Iterable[Path],
    skips_upload: Callable[[Path], bool],
    grace_seconds: int = GRACE_SECONDS,
) -> dict[Path, JobResult | None]:
    """Each unfinished job's result, or None if it was not finished. Named jobs need no lease."""
    with leases.abandoned() as found:
        jobs = [(Path(each.facts["folder"]), each) for each in found if each.kind == "job"]
        folders = dict.fromkeys([*(path for path, _ in jobs), *named_jobs])
        programs = [each for each in found if each.kind in ("container", "process")]
        _require_engine(found)
        running = {each.facts.get("base") for each in programs if _is_running(each)}
        for folder in map(JobFolder, folders):
            if any(Path(base).parent == folder.scratch for base in filter(None, running)):
                # The folder may have been deleted, and its name taken by a live job.
                with suppress(UserError, OSError), folder.locked() as is_ours:
                    if is_ours:
                        finishing.note_stop(JobResult.load(folder.path), DIED)
        exit_codes = _stop(programs, grace_seconds) if programs else {}
        for lease in found:
            if lease.kind == "network":
                leftovers.remove(lease)
            elif lease.kind == "folder":
                leases.remove_folder(Path(lease.facts["path"]))
                lease.release()
        if removed := [each for each in found if each.kind != "job"]:
            say(f"Removed {leases.tally(removed)}")
        results: dict[Path, JobResult | None] = {}
        for path in folders:
            try:
                if result := _finish_job(JobFolder(path), exit_codes, skips_upload):
                    results[path] = result
            except (UserError, OSError) as error:
                say(str(error))
                results[path] = None
        for path, lease in jobs:
            if path not in results or ((result := results[path]) and not result.unfinished):
                lease.release()
    return results


def _require_engine(found: list[Lease]) -> None:
    """A job whose containers are out of reach may still be writing, and must not be packed."""
    for engine in {each.facts["engine"] for each in found if "engine" in each.facts}:
        if engine != leftovers.chosen_engine():
            raise UserError(
                f"Containers were left on {engine}. Point Docker there, and try again. "
                f"If that engine has gone, delete their leases in {leases.leases_folder()}."
            )
        if problem := engine_problem():
            raise UserError(f"{problem}, so what was left in it cannot be removed. Start it.")


def _is_running(lease: Lease) -> bool:
    return bool(processes_of(lease)) if lease.kind == "process" else leftovers.is_running(lease)


def _stop(programs: list[Lease], grace_seconds: int) -> dict[Path, int | None]:
    """The exit code of each, by its tree. Only a parent can learn a plain process's."""

    def stop(lease: Lease) -> int | None:
        if lease.kind == "process":
            stop_abandoned(lease, grace_seconds)
            return None
        code = leftovers.stop(lease, grace_seconds)
        if not leftovers.remove(lease):
            raise UserError(f"The container {lease.name} is still there. Remove it with Docker.")
        return code

    with (
        progress(f"Stopping what still runs, which has {grace_seconds} s to save its work"),
        thread_pool(len(programs)) as pool,
    ):
        codes = zip(programs, pool.map(stop, programs), strict=True)
        return {Path(each.facts["base"]): code for each, code in codes if "base" in each.facts}


def _finish_job(
    folder: JobFolder,
    exit_codes: Mapping[Path, int | None],
    skips_upload: Callable[[Path], bool],
) -> JobResult | None:
    if not folder.path.is_dir():
        return None
    with folder.locked() as is_ours:
        if not is_ours:
            return None
        if not (folder.path / JOB_RECORD).exists():  # its command died before writing one
            remove_drafts(folder.path)
            with suppress(OSError):
                folder.path.rmdir()
            return None
        record = JobResult.load(folder.path)
        if not record.unfinished:
            finishing.tidy(folder)
            return None
        if "train" in record.unfinished.steps:
            _require_stopped(record)
            record = _with_verdict(record, exit_codes)
        if record.unfinished and skips_upload(folder.path):
            steps = [step for step in record.unfinished.steps if step != "upload"]
            record = replace(record, unfinished=replace(record.unfinished, steps=list(steps)))
        return finishing.finish(record, Metrics.load(folder))


def _require_stopped(record: JobResult) -> None:
    """Its hosts may run under leases that we cannot see, such as another user's."""
    assert record.unfinished
    left = record.unfinished
    using = containers_using if record.runner == "docker" else processes_using
    trees = (left.mounts[host].get(base, base) for host, base in left.bases.items())
    if running := [name for tree in trees for name in using(tree)]:
        raise UserError(
            f"The job in {record.folder.path} still runs, in {some_of(running)}, under no lease "
            "of yours. Clean up as whoever started it, or stop it and try again."
        )


def _with_verdict(record: JobResult, found: Mapping[Path, int | None]) -> JobResult:
    assert record.unfinished
    left = record.unfinished
    codes = {}
    last_signs = [record.folder.path / JOB_RECORD, record.folder.log]
    for host in left.bases:
        tree = Layout(record.folder.scratch / host)
        last_signs += [tree.success, tree.failure]
        marked = 0 if tree.success.exists() else 1 if tree.failure.exists() else None
        if (code := marked if found.get(tree.base) is None else found[tree.base]) is not None:
            codes[host] = code
    verdict: tuple[Status, str] = ("Stopped", left.reason or DIED)
    has_ended = any(codes.values()) or (codes and codes.keys() == left.bases.keys())
    if has_ended and left.status != "Stopped":
        verdict = finishing.judge(record.folder, codes)
    ended = max(path.stat().st_mtime for path in last_signs if path.exists())
    return finishing.trained(record, *verdict, codes, ended)
