"""The steps after training. Any process can run them, from the job's record alone."""

import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sagedock.cancellation import Cancelled
from sagedock.events import say
from sagedock.platform.jobs.metrics import Metrics
from sagedock.platform.jobs.outputs import gather_outputs
from sagedock.spelling import command, some_of
from sagedock.storage import s3
from sagedock.storage.job_folder import JobFolder, JobResult, Status, Step, Unfinished, timestamp
from sagedock.storage.leases import remove_folder
from sagedock_contract.files import remove_drafts
from sagedock_contract.paths import Layout

FAILURE_REASON_LENGTH = 1024


def _failure_reason(layout: Layout) -> str:
    """What SageMaker would show."""
    if layout.failure.is_symlink() or not layout.failure.is_file():
        return ""
    with layout.failure.open(errors="replace") as file:
        return file.read(FAILURE_REASON_LENGTH).strip()


def judge(folder: JobFolder, exit_codes: Mapping[str, int]) -> tuple[Status, str]:
    """How training went, if its hosts ended by themselves."""
    failed = {host: code for host, code in _cause_first(exit_codes).items() if code}
    reasons = [
        *filter(None, (_failure_reason(Layout(folder.scratch / host)) for host in failed)),
        *(f"{host} exited with code {code}" for host, code in failed.items()),
    ]
    return ("Failed", reasons[0]) if failed else ("Completed", "")


def _cause_first(exit_codes: Mapping[str, int]) -> dict[str, int]:
    """In order of ending, but a host that got SIGTERM may be seen to end before the cause."""
    return dict(sorted(exit_codes.items(), key=lambda item: item[1] == 128 + signal.SIGTERM))


def note_stop(record: JobResult, reason: str) -> None:
    """A script that is told to stop may exit 0, which must not later pass for completion."""
    if record.unfinished and record.unfinished.status == "InProgress":
        left = replace(record.unfinished, status="Stopped", reason=reason)
        _save(replace(record, unfinished=left))


def trained(
    record: JobResult, status: Status, reason: str, exit_codes: Mapping[str, int], ended: float
) -> JobResult:
    """The record once its hosts have gone. A job that never had any has nothing to pack."""
    assert record.unfinished
    left = record.unfinished
    steps = left.steps[1:] if left.bases else []
    return replace(
        record,
        exit_codes=_cause_first(exit_codes),
        times={**record.times, "ended": timestamp(ended)},
        unfinished=replace(left, steps=steps, status=status, reason=reason),
    )


def finish(record: JobResult, metrics: Metrics) -> JobResult:
    """Take the steps that are left. If one fails, the result says why and where the model is."""
    assert record.unfinished
    folder, left = record.folder, record.unfinished
    record = replace(record, metrics=metrics.last_values or record.metrics)
    remove_drafts(folder.path)
    while left.steps:
        step, place = left.steps[0], _place_of_model(folder, left)
        record = replace(record, status="InProgress", reason=place, unfinished=left)
        # The trees go only once the record no longer needs them.
        if _save(record) and step == "upload":
            remove_folder(folder.scratch)
        try:
            _run_step(step, folder, left, metrics)
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or "it was interrupted"
            reason = (
                f"The job's {step} step did not finish: {cause.rstrip('.')}. {place} "
                f"To try again: {command('clean', folder.path)}\n{left.reason}"
            )
            status: Status = "Stopped" if isinstance(error, Cancelled) else "Failed"
            record = replace(record, status=status, reason=reason.strip())
            _save(record)
            return record
        left = replace(left, steps=left.steps[1:])
    finished = replace(record, status=left.status, reason=left.reason, unfinished=None)
    if not _save(finished):
        return replace(finished, unfinished=left)
    tidy(folder)
    return finished


def tidy(folder: JobFolder) -> None:
    remove_folder(folder.scratch)
    for unused in (folder.checkpoints, folder.tensors):
        with suppress(OSError):
            unused.rmdir()


def _run_step(step: Step, folder: JobFolder, left: Unfinished, metrics: Metrics) -> None:
    if step == "pack":
        gather_outputs(folder, left)
        metrics.save_chart(folder)
    else:
        for name, address in left.uploads.items():
            s3.upload(folder.path / name, address)


def _place_of_model(folder: JobFolder, left: Unfinished) -> str:
    trees = [str(Layout(folder.scratch / host).model) for host in left.bases]
    return f"The model is in {some_of(trees) if 'pack' in left.steps else folder.model}."


def _save(record: JobResult) -> bool:
    try:
        record.save()
    except OSError as error:
        say(f"Cannot write the record in {record.folder.path}: {error.strerror}.")
        return False
    return True
