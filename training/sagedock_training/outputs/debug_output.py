"""The platform's part in smdebug's output: a folder for metrics, and the end-of-job marker."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sagedock_contract.paths import DEFAULT_BASE, END_OF_JOB_MARKER, Layout
from sagedock_training import log

_CLAIM = "claim.smd"
_DEFAULT = DEFAULT_BASE / "output/tensors"


@contextmanager
def debug_output(layout: Layout) -> Iterator[None]:
    """Prepare for smdebug, and mark the job's end however it comes, if the script made a hook."""
    metrics = os.environ.setdefault(
        "SAGEMAKER_METRICS_DIRECTORY", str(layout.output / "metrics/sagemaker")
    )
    trial = _trial_folder(layout)
    with suppress(OSError):
        Path(metrics).mkdir(parents=True, exist_ok=True)
    # Left by an earlier start, the marker would make the hook raise and the claim would mute it.
    for name in (END_OF_JOB_MARKER, _CLAIM):
        with suppress(OSError):
            (trial / name).unlink()
    try:
        yield
    finally:
        try:
            if trial.is_dir() and any(trial.iterdir()):
                (trial / END_OF_JOB_MARKER).touch()
        except OSError as error:
            log.warn(f"cannot write the end-of-job marker in {trial}, so readers may wait: {error}")


def _trial_folder(layout: Layout) -> Path:
    """Where the hook will write. A config that cannot be read is the hook's to report."""
    config = os.environ.get("SMDEBUG_CONFIG_FILE_PATH") or layout.config / "debughookconfig.json"
    try:
        folder = Path(json.loads(Path(config).read_bytes())["LocalPath"] or _DEFAULT).expanduser()
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        folder = _DEFAULT
    if folder.is_relative_to(DEFAULT_BASE) and not folder.is_relative_to(layout.base):
        return layout.base / folder.relative_to(DEFAULT_BASE)
    return layout.code / folder  # An absolute path stays as it is; the script runs in `code`.
