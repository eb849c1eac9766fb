"""The steps after a job's hosts have gone. Any process can take them, from the record alone."""

import codecs
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sagedock.cancellation import Cancelled
from sagedock.events import say
from sagedock.platform.jobs.delivery import Delivery
from sagedock.platform.jobs.metrics import Metrics
from sagedock.platform.jobs.outputs import gather_outputs
from sagedock.storage.job_folder import JOB_RECORD, JobFolder, JobResult, Status, timestamp
from sagedock.storage.leases import remove_folder
from sagedock.wording import command
from sagedock_contract.files import remove_drafts
from sagedock_contract.paths import Layout
from sagedock_contract.text import some_of

NOT_TEXT = "The job's /opt/ml/output/message is not UTF-8. Write it in that encoding."
_MESSAGE_BYTES = 1024
_NEARLY_FULL_BYTES = 1 << 20


def outcome_of(folder: JobFolder, exit_codes: Mapping[str, int]) -> tuple[Status, str]:
    """How the job went, if its hosts ended by themselves."""
    failed = {host: code for host, code in _cause_first(exit_codes).items() if code}
    if not failed:
        return "Completed", ""
    written = (_left_by(host, "failure", folder).decode(errors="ignore") for host in failed)
    reasons = [
        *filter(None, map(str.strip, written)),
        *(f"{host} exited with code {code}" for host, code in failed.items()),
    ]
    # A program that has filled the disk cannot write its own reason.
    is_full = shutil.disk_usage(folder.path).free < _NEARLY_FULL_BYTES
    return "Failed", f"No space left on the disk of {folder.path}. " * is_full + reasons[0]


def _left_by(host: str, name: str, folder: JobFolder) -> bytes:
    """As much of a file in a host's /opt/ml/output as SageMaker would show."""
    path = Layout(folder.scratch.resolve() / host).output / name
    with suppress(OSError):
        if path.is_file() and path.resolve() == path:
            with path.open("rb") as file:
                return file.read(_MESSAGE_BYTES)
    return b""


def _is_text(message: bytes) -> bool:
    """Whether it is UTF-8. One that was cut short may end partway through a character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(message, len(message) < _MESSAGE_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def _cause_first(exit_codes: Mapping[str, int]) -> dict[str, int]:
    """In order of ending, but a host that got SIGTERM may be seen to end before the cause."""
    return dict(sorted(exit_codes.items(), key=lambda item: item[1] == 128 + signal.SIGTERM))


def note_stop(record: JobResult, reason: str) -> None:
    """Record that the hosts are told to stop. They may exit 0, which is then no completion."""
    if record.unfinished and record.unfinished.status == "InProgress":
        left = replace(record.unfinished, status="Stopped", reason=reason)
        _save(replace(record, unfinished=left))


def after_run(
    record: JobResult, status: Status, reason: str, exit_codes: Mapping[str, int], ended: float
) -> JobResult:
    """The record once its hosts have gone. A job that never had any has nothing to pack."""
    assert record.unfinished
    left = record.unfinished
    failed_first = sorted(left.bases, key=lambda host: not exit_codes.get(host))
    messages = [_left_by(host, "message", record.folder) for host in failed_first]
    if record.kind == "processing" and status == "Completed" and not all(map(_is_text, messages)):
        status, reason = "Failed", NOT_TEXT
    steps = left.steps[1:] if left.bases else []
    return replace(
        record,
        exit_codes=_cause_first(exit_codes),
        message=b"".join(messages)[:_MESSAGE_BYTES].decode(errors="ignore"),
        times={**record.times, "ended": timestamp(ended)},
        unfinished=replace(left, steps=steps, status=status, reason=reason),
    )


def finish(record: JobResult, metrics: Metrics, delivery: Delivery | None) -> JobResult:
    """Take the steps that are left. If one fails, the result says why and where the files are.

    With no `delivery`, the upload is left for later.
    """
    assert record.unfinished
    folder, left = record.folder, record.unfinished
    record = replace(record, metrics=metrics.last_values or record.metrics)
    remove_drafts(folder.path)
    while left.steps:
        record = replace(record, status="InProgress", unfinished=left)
        step, place = left.steps[0], _place_of_files(record)
        record = replace(record, reason=place)
        # The trees go only once the record no longer needs them.
        if _save(record) and step == "upload":
            remove_folder(folder.scratch)
        try:
            if step == "pack":
                for warning in gather_outputs(folder, left, packs_empty=not record.arn):
                    say(warning)
                    record = replace(record, warnings=sorted({*record.warnings, warning}))
                metrics.save_chart(folder)
            elif delivery:
                delivery.deliver()
            else:
                return record
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or "it was interrupted"
            advice = "" if record.arn else f" To try again: {command('clean', folder.path)}"
            reason = f"The job's {step} step did not finish: {cause.rstrip('.')}. {place}{advice}"
            status: Status = "Stopped" if isinstance(error, Cancelled) else "Failed"
            record = replace(record, status=status, reason=f"{reason}\n{left.reason}".strip())
            _save(record)
            return record
        left = replace(left, steps=left.steps[1:])
    finished = replace(record, status=left.status, reason=left.reason, unfinished=None)
    if not _save(finished):
        return replace(finished, unfinished=left)
    tidy(finished)
    return finished


def tidy(record: JobResult) -> None:
    """Remove what a finished job no longer needs. A service has the rest in its S3 and its logs."""
    folder = record.folder
    remove_folder(folder.scratch)
    for unused in (folder.checkpoints, folder.tensors):
        with suppress(OSError):
            unused.rmdir()
    kept = {folder.path / JOB_RECORD, folder.metrics}
    kept |= {folder.collisions} if record.kind == "processing" else set()
    for path in set(folder.path.iterdir()) - kept if record.arn else ():
        remove_folder(path) if path.is_dir() else path.unlink()


def _place_of_files(record: JobResult) -> str:
    assert record.unfinished
    folder, left = record.folder, record.unfinished
    is_training = record.kind == "training"
    if "pack" in left.steps:
        tree = "model" if is_training else "processing"
        place: str | Path = some_of([str(folder.scratch / host / tree) for host in left.bases])
    else:
        place = folder.model if folder.model.exists() else folder.gathered
    return f"The {'model is' if is_training else 'outputs are'} in {place}."


def _save(record: JobResult) -> bool:
    try:
        record.save()
    except OSError as error:
        say(f"Cannot write the record in {record.folder.path}: {error.strerror}.")
        return False
    return True
