"""Stand-ins for a user's model and script, written for any script-mode image."""

from pathlib import Path

from sagedock.checking.contents import Contents
from sagedock_contract.artifacts import HANDLER

SCRIPT = "probe.sh"
FAILURE_CODE = 3

_WORKING_HANDLER = """\
import json, time

def model_fn(model_dir):
    return time.sleep

def input_fn(body, content_type):
    return json.loads(body)

def predict_fn(seconds, model):
    model(seconds[0][0])
    return seconds

def output_fn(prediction, accept):
    return json.dumps(prediction)
"""

_BROKEN_HANDLER = """\
def model_fn(model_dir):
    raise RuntimeError("This model is broken on purpose.")
"""

# Each writes marker files in /opt/ml/output/data, where the host can see them.
_SCRIPT_START = "#!/bin/sh\ncd /opt/ml/output/data\n"
_SCRIPTS = {
    "succeed": 'echo "$@" > started; cp "$SM_CHANNEL_TRAINING/data.txt" "$SM_MODEL_DIR/"',
    "fail": f": > started; echo 'This job fails on purpose.' >&2; exit {FAILURE_CODE}",
    # The pause stands for a checkpoint, which the image must wait for.
    "wait": (
        "trap ': > signalled; sleep 1; : > saved; exit 0' TERM\n"
        ": > started; while :; do sleep 1 & wait $!; done"
    ),
}


def model(folder: Path, *, broken: bool = False) -> Contents:
    """Write a model that takes [[seconds]] as JSON, and answers the same after that long."""
    (folder / "code").mkdir()
    (folder / "code" / HANDLER).write_text(_BROKEN_HANDLER if broken else _WORKING_HANDLER)
    return Contents(folder, is_code=False)


def script(folder: Path, behaviour: str) -> Path:
    """Make the folder a job's code."""
    (folder / SCRIPT).write_text(f"{_SCRIPT_START}{_SCRIPTS[behaviour]}\n")
    (folder / SCRIPT).chmod(0o755)
    return folder
