"""A training job from start to end."""

import math
import shutil
import threading
import time
from contextlib import suppress

from sagedock.containers import Runner, make_runner
from sagedock.events import say
from sagedock.platform.jobs.channels import check_channels
from sagedock.platform.jobs.hosts import Ending, StopRequest, run_hosts
from sagedock.platform.jobs.metrics import Metrics
from sagedock.platform.jobs.outputs import failure_reason, gather_outputs
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.rules import watching
from sagedock.platform.jobs.trees import Trees
from sagedock.storage import s3
from sagedock.storage.job_folder import JobFolder, JobResult, Status


def train(job: TrainingJob) -> JobResult:
    """Run the job. A script that fails gives a result; only a job that cannot start raises."""
    check_channels(job)
    metrics = Metrics(job.metrics)
    image = job.image_name
    runner = make_runner(job.runner, image, job.limits)
    folder = JobFolder.create(job.jobs_folder, job.name)
    stop = StopRequest()
    try:
        trees = Trees(job, folder)
        say(f"Training with {image} in {folder.path}")
        with stop.on_interrupts():
            ending = _run(job, runner, trees, folder, metrics, stop)
    except BaseException:
        if not folder.log.exists() or not folder.log.stat().st_size:
            shutil.rmtree(folder.path, ignore_errors=True)  # nothing ran, so free the name
        raise

    status, reason = _verdict(ending, stop, trees)
    gather_outputs(trees.layouts, folder)
    shutil.rmtree(folder.scratch, ignore_errors=True)
    metrics.save(folder.path)
    codes = dict(sorted(ending.exit_codes.items()))
    result = JobResult(folder, status, reason, codes, metrics.last_values(), image, job.runner)
    result.save()
    _upload(job, folder)
    for unused in (folder.checkpoints, folder.tensors):
        with suppress(OSError):
            unused.rmdir()
    for line in metrics.summary():
        say(line)
    return result


def _run(
    job: TrainingJob,
    runner: Runner,
    trees: Trees,
    folder: JobFolder,
    metrics: Metrics,
    stop: StopRequest,
) -> Ending:
    """Start the hosts, and start them once more if a spot interruption is to be rehearsed."""
    lock = threading.Lock()
    with folder.log.open("wb", buffering=0) as log:

        def record(host: str, line: bytes) -> None:
            with lock:
                log.write((f"{host} | ".encode() if job.hosts > 1 else b"") + line + b"\n")
                metrics.read(host, line)

        def attempt(seconds: float) -> Ending:
            launches = trees.lay_out()
            on_finding = stop.ask if job.stop_on_rule else None
            with watching(
                job.rules, folder, runner=job.runner, image=job.image_name, on_finding=on_finding
            ):
                return run_hosts(
                    runner, launches, stop, seconds=seconds, on_line=record, echo=not job.quiet
                )

        allowed = job.max_run or math.inf
        if job.interrupt_after and job.interrupt_after < allowed:
            started = time.monotonic()
            ending = attempt(job.interrupt_after)
            if not ending.cut_short or stop.reason:
                return ending
            if not any(trees.checkpoints.iterdir()):
                say("The job left nothing in /opt/ml/checkpoints, so all its work is lost.")
            say("Spot interruption: starting again, with only the checkpoints kept.")
            allowed -= time.monotonic() - started
        ending = attempt(allowed)
    if ending.cut_short:
        stop.ask(f"Reached the longest allowed run, {job.max_run or 0:g} s")
    return ending


def _verdict(ending: Ending, stop: StopRequest, trees: Trees) -> tuple[Status, str]:
    if ending.cut_short:
        return "Stopped", stop.reason
    failed = {host: code for host, code in ending.exit_codes.items() if code}
    reasons = [
        *filter(None, (failure_reason(trees.layouts[host]) for host in failed)),
        *(f"{host} exited with code {code}" for host, code in failed.items()),
    ]
    return ("Failed", reasons[0]) if failed else ("Completed", "")


def _upload(job: TrainingJob, folder: JobFolder) -> None:
    if job.checkpoints and s3.is_address(job.checkpoints):
        s3.upload(folder.checkpoints, str(job.checkpoints))
    if job.upload:
        for archive in (folder.model, folder.output):
            s3.upload(archive, f"{job.upload.rstrip('/')}/{folder.path.name}/output/{archive.name}")
