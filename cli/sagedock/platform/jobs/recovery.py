"""Finishes a job whose command or service died."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sagedock.containers import runner_named
from sagedock.platform.jobs import finishing
from sagedock.platform.jobs.delivery import Delivery
from sagedock.platform.jobs.metrics import Metrics
from sagedock.storage.job_folder import (
    ARCHIVES,
    JOB_RECORD,
    JobFolder,
    JobOutput,
    JobResult,
    Status,
    Unfinished,
)
from sagedock.storage.leases import remove_folder
from sagedock.storage.s3 import Storage
from sagedock_contract import archives
from sagedock_contract.errors import UserError
from sagedock_contract.files import remove_drafts
from sagedock_contract.paths import Layout
from sagedock_contract.text import some_of

DIED = "Its command died"


def load_abandoned(folder: JobFolder) -> JobResult | None:
    """The record in a folder that the caller has locked. None if its job never began."""
    if (folder.path / JOB_RECORD).exists():
        return JobResult.load(folder.path)
    remove_drafts(folder.path)
    with suppress(OSError):
        folder.path.rmdir()
    return None


def recover(
    record: JobResult, storage: Storage | None, exit_codes: Mapping[Path, int | None]
) -> JobResult:
    """Take the steps that are left. With no `storage`, the upload is left for later.

    `exit_codes` are by the hosts' trees, as far as they are known.
    """
    if not record.unfinished:
        finishing.tidy(record)
        return record
    if "run" in record.unfinished.steps:
        _require_stopped(record, record.unfinished)
        record = _with_outcome(record, record.unfinished, exit_codes)
    delivery = Delivery(record, storage) if storage else None
    return finishing.finish(record, Metrics.load(record.folder), delivery)


def with_service_outputs(record: JobResult, arn: str, outputs: Sequence[JobOutput]) -> JobResult:
    """Complete a record of format 2, which left out what its service was to upload."""
    record = recover(record, None, {})
    if record.unfinished or not record.folder.model.exists():
        return record
    for archive in ARCHIVES:
        for output in (each for each in outputs if each.path == archive.path):
            if not output.is_archive:
                remove_folder(record.folder.path / output.name)
                archives.unpack(record.folder.path / archive.name, record.folder.path / output.name)
    left = Unfinished(["pack", "upload"], record.status, record.reason, outputs=list(outputs))
    return replace(record, arn=arn, unfinished=left)


def _require_stopped(record: JobResult, left: Unfinished) -> None:
    """Raise if its hosts run under leases that we cannot see, such as another user's."""
    trees = (left.mounts[host].get(base, base) for host, base in left.bases.items())
    if running := [name for tree in trees for name in runner_named(record.runner).users_of(tree)]:
        raise UserError(
            f"The job in {record.folder.path} still runs, in {some_of(running)}, under no lease "
            "of yours. Clean up as whoever started it, or stop it and try again."
        )


def _with_outcome(
    record: JobResult, left: Unfinished, found: Mapping[Path, int | None]
) -> JobResult:
    codes = {}
    last_signs = [record.folder.path / JOB_RECORD, record.folder.log]
    for host in left.bases:
        tree = Layout(record.folder.scratch / host)
        last_signs += [tree.success, tree.failure]
        marked = 0 if tree.success.exists() else 1 if tree.failure.exists() else None
        if (code := marked if found.get(tree.base) is None else found[tree.base]) is not None:
            codes[host] = code
    outcome: tuple[Status, str] = ("Stopped", left.reason or DIED)
    has_ended = any(codes.values()) or (codes and codes.keys() == left.bases.keys())
    if has_ended and left.status != "Stopped":
        outcome = finishing.outcome_of(record.folder, codes)
    ended = max(path.stat().st_mtime for path in last_signs if path.exists())
    return finishing.after_run(record, *outcome, codes, ended)
