"""Has one of our images install, import and load an artifact, then answer a sample."""

import json
import re
from pathlib import Path

from sagedock.checking.contents import Contents
from sagedock.checking.report import Finding
from sagedock.checking.sample import Sample, judge
from sagedock.checking.trial import Bench, Trial

_FINDINGS = "findings.jsonl"
_INSPECT = 'python -P -m sagedock_serving.inspection "$0" "$1"'
_WORKERS = re.compile(rb'^sagedock_workers\{model="model",state="(\w+)"\} (\d+)', re.MULTILINE)


def check_in_image(bench: Bench, contents: Contents, sample: Sample | None) -> list[Finding]:
    base = bench.new_folder()
    seen = bench.runner.base_as_seen(base)
    # One container does both, so that the requirements are installed once.
    serves = bool(sample) or not contents.is_code
    script = f"{_INSPECT} && exec serve" if serves else _INSPECT
    command = [
        "sh",
        "-c",
        script,
        str(seen / _FINDINGS),
        "code" if contents.is_code else "artifact",
    ]
    code = {"SAGEMAKER_SUBMIT_DIRECTORY": str(seen / "code")} if contents.separate_code else {}
    with bench.start(
        command, base=base, mounts=contents.mounts(), environment=code, listens=serves
    ) as trial:
        healthy = trial.await_health()
        findings = _read(base / _FINDINGS)
        statuses = {finding.check: finding.status for finding in findings}
        if "load" not in statuses and "fail" not in statuses.values():
            findings.append(_unfinished(trial, "load" if findings else "requirements"))
        if healthy:
            findings += _workers(trial)
        elif serves and not sample and statuses.get("load") == "pass":
            findings.append(Finding("workers", "fail", trial.why_unhealthy()))
        if sample and healthy:
            findings.append(judge(sample.send(trial, "/invocations"), trial))
        elif sample and statuses.get("load") == "pass":
            findings.append(Finding("request", "fail", trial.why_unhealthy()))
        elif sample:
            findings.append(Finding("request", "skip", "The model must load first."))
        else:
            findings.append(Finding("request", "skip", "Give one with --sample or --data."))
    return findings


def _read(path: Path) -> list[Finding]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [Finding(**json.loads(line)) for line in lines]


def _workers(trial: Trial) -> list[Finding]:
    """An endpoint is healthy with its first worker, so wait to see what becomes of the others."""
    counts: dict[bytes, int] = {}

    def settled() -> bool:
        page = trial.ask("GET", "/metrics").body
        counts.update((state, int(count)) for state, count in _WORKERS.findall(page))
        return not counts.get(b"loading")

    trial.await_condition(settled, trial.startup_seconds)
    if not counts:  # an image from before these metrics, or one with many models
        return []
    ready, planned = counts[b"ready"], sum(counts.values())
    if ready == planned and trial.exit_code is None:
        return [Finding("workers", "pass", f"{ready} of {planned} loaded.")]
    return [
        Finding(
            "workers",
            "warn",
            f"Only {ready} of {planned} loaded. Add memory, or lower "
            f"SAGEMAKER_MODEL_SERVER_WORKERS. {trial.last_words()}",
        )
    ]


def _unfinished(trial: Trial, step: str) -> Finding:
    if trial.exit_code is None:
        return Finding(
            step,
            "fail",
            f"It had not finished after {trial.startup_seconds:g} s. Make it quicker, or raise "
            f"the endpoint's start-up timeout and --startup-timeout. {trial.last_words()}",
        )
    return Finding(
        step,
        "fail",
        f"The inspection ended with code {trial.exit_code}. {trial.last_words()} "
        "If the image is older than this command, run: sagedock build",
    )
