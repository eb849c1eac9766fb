"""The folders that a script writes to, and the files that tell the platform how it ended."""

from contextlib import suppress

from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from sagedock_training import log
from sagedock_training.failure import Failure

_SHOWN_BY_SAGEMAKER = 1024


def prepare_folders(layout: Layout) -> None:
    """Make what scripts take for granted, and remove an earlier run's verdict."""
    try:
        for folder in (layout.code, layout.model, layout.output_data):
            folder.mkdir(parents=True, exist_ok=True)
        layout.failure.unlink(missing_ok=True)
        layout.success.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write {error.filename}: {error.strerror}. Mount a folder that this user "
            f"can write at {layout.base}, or point SAGEMAKER_BASE_DIR at one."
        ) from error
    # Most scripts use neither, so the job goes on if they cannot be made.
    for folder in (layout.checkpoints, layout.output_intermediate):
        with suppress(OSError):
            folder.mkdir(exist_ok=True)


def scripts_reason(layout: Layout) -> str:
    """The start of what the script wrote to output/failure."""
    try:
        with layout.failure.open(encoding="utf-8", errors="replace") as file:
            return file.read(_SHOWN_BY_SAGEMAKER).strip()
    except OSError:
        return ""


def has_model(layout: Layout) -> bool:
    return any(not path.is_dir() for path in layout.model.rglob("*"))


def report_success(layout: Layout) -> None:
    if scripts_reason(layout):
        log.warn(f"the script wrote {layout.failure} but exited 0, so the job counts as complete.")
    try:
        layout.success.touch()
    except OSError as error:
        log.warn(f"cannot write {layout.success}: {error.strerror}.")
    log.info("the job succeeded")


def report_failure(layout: Layout, failure: Failure) -> None:
    if failure.details and not failure.details_were_shown:
        log.quote(failure.details)
    log.info("the job failed: " + f"{failure.scripts_reason} {failure.summary}".lstrip())
    written = scripts_reason(layout)
    parts = [failure.summary, failure.details]
    if failure.scripts_reason not in written:
        parts.insert(0, failure.scripts_reason)
    text = log.redact("\n\n".join(part for part in parts if part))
    try:
        # Appending keeps the script's own text first.
        with layout.failure.open(
            "a" if written else "w", encoding="utf-8", errors="replace"
        ) as file:
            file.write("\n\n" * bool(written) + text + "\n")
    except OSError as error:
        log.warn(f"cannot write {layout.failure}: {error.strerror}.")
