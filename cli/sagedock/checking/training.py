"""Checks an image's `train` against the contract, with a script that succeeds, fails or waits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from sagedock.checking import probes
from sagedock.checking.harness import Harness, log_tail
from sagedock.checking.report import Finding
from sagedock.containers import quotas
from sagedock.containers.server import Container
from sagedock.storage.packing import pack
from sagedock.wording import command, option
from sagedock_contract.config import write_config
from sagedock_contract.paths import Layout

STOP_SECONDS = 120
_CANNOT_RUN = ("executable file not found", "no such file or directory", "permission denied")
_SHELL_CANNOT_RUN = (126, 127)
# Not /opt/ml/code, where the image may keep a program of its own.
_SOURCE = "input/sourcedir.tar.gz"
_HYPERPARAMETERS = {
    "sagemaker_program": json.dumps(probes.SCRIPT),
    "sagemaker_submit_directory": json.dumps(f"/opt/ml/{_SOURCE}"),
    "sagemaker_region": json.dumps("us-east-1"),
    "epochs": "1",
}


def check_training(harness: Harness) -> Iterator[Finding]:
    with _job(harness, "succeed") as (container, layout):
        code = container.instance.wait(harness.startup_seconds)
        log = log_tail(container)
    if not (layout.output_data / "started").exists():
        yield from _own_program(code, log, layout)
        return
    yield Finding("start", "pass", "`train` runs the script that sagemaker_program names.")
    yield _inputs(layout)
    if code == 0:
        yield Finding("success", "pass", "It exits 0 when the script does.")
    else:
        ending = "kept running" if code is None else f"exited {code}"
        yield Finding("success", "fail", f"It {ending} after the script's end. Exit 0. {log}")

    with _job(harness, "fail") as (container, layout):
        code = container.instance.wait(harness.startup_seconds)
    yield from _failure(code, layout, f"the script exited {probes.FAILURE_CODE}")

    with _job(harness, "wait") as (container, layout):
        yield _stop(container, layout, harness.startup_seconds)


@contextmanager
def _job(harness: Harness, behaviour: str) -> Iterator[tuple[Container, Layout]]:
    layout = Layout(harness.new_folder())
    write_config(layout, _HYPERPARAMETERS, {"training": False})
    (layout.data / "training").mkdir()
    (layout.data / "training/data.txt").write_text("1\n")
    pack(probes.script(harness.new_folder(), behaviour), layout.base / _SOURCE)
    for path in layout.base.rglob("*"):
        path.chmod(0o777)
    job = {"TRAINING_JOB_NAME": "sagedock-check"}
    with harness.start(["train"], base=layout.base, environment=job, listens=False) as container:
        yield container, layout


def _own_program(code: int | None, log: str, layout: Layout) -> Iterator[Finding]:
    """The findings for an image with its algorithm built in, which ignores our script and data."""
    never_ran = "starting container" in log.lower() or "oci runtime" in log.lower()
    if code in _SHELL_CANNOT_RUN or (never_ran and any(s in log.lower() for s in _CANNOT_RUN)):
        fix = "Put an executable `train` on PATH, or give an ENTRYPOINT that takes that argument."
        yield Finding("start", "fail", f"`train` did not run. {log} {fix}")
        return
    yield Finding(
        "start",
        "warn",
        "`train` ignores sagemaker_program, so only a built-in algorithm can run, and signals "
        f"are untested. Try it on real data with `{command('train', image=True)}`. {log}",
    )
    if code is None:
        yield Finding("exit code", "skip", f"It was still running at {option('startup_timeout')}.")
    elif code == 0 and any(layout.model.iterdir()) and not layout.failure.exists():
        yield Finding("success", "pass", "It wrote a model and exited 0.")
    else:
        yield from _failure(code, layout, "it made no model from made-up data")


def _inputs(layout: Layout) -> Finding:
    if "--epochs 1" not in (layout.output_data / "started").read_text():
        detail = "The script was not given `--epochs 1`. Pass hyperparameters as arguments."
        return Finding("inputs", "fail", detail)
    if not (layout.model / "data.txt").exists():
        detail = (
            "The script could not copy a file from SM_CHANNEL_TRAINING to SM_MODEL_DIR. "
            "Set them to /opt/ml/input/data/training and /opt/ml/model."
        )
        return Finding("inputs", "fail", detail)
    return Finding("inputs", "pass", "The script gets its hyperparameters, channel and folders.")


def _failure(code: int | None, layout: Layout, event: str) -> Iterator[Finding]:
    if code:
        yield Finding("exit code", "pass", f"It exited {code} when {event}.")
    else:
        ending = "kept running" if code is None else "exited 0, which means success,"
        yield Finding("exit code", "fail", f"It {ending} when {event}. Exit with another code.")
    if layout.failure.is_file() and layout.failure.stat().st_size:
        yield Finding("failure reason", "pass", "It writes /opt/ml/output/failure.")
    else:
        detail = "A failed job would show no reason. Write one to /opt/ml/output/failure."
        yield Finding("failure reason", "warn", detail)


def _stop(container: Container, layout: Layout, seconds: float) -> Finding:
    started, signalled, saved = (layout.output_data / n for n in ("started", "signalled", "saved"))
    if not container.await_condition(started.exists, seconds):
        return Finding("signals", "fail", f"The script did not start. {log_tail(container)}")
    container.instance.terminate()
    if not container.await_condition(signalled.exists, quotas.STOP_SECONDS):
        detail = "SIGTERM never reached the script, so a spot job cannot checkpoint. Pass it on."
        return Finding("signals", "fail", detail)
    if container.instance.wait(STOP_SECONDS) is None:
        detail = f"It still ran {STOP_SECONDS} s after SIGTERM. End when the script has ended."
        return Finding("signals", "fail", detail)
    if not saved.exists():
        detail = "After SIGTERM it ended before the script had saved its work. Wait for the script."
        return Finding("signals", "fail", detail)
    return Finding("signals", "pass", "SIGTERM reaches the script, which gets time to save.")
