"""Loads an artifact in one of our images, and sends it a sample request."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from sagedock.checking.contents import Contents
from sagedock.checking.harness import Harness, log_tail, why_unhealthy
from sagedock.checking.report import Finding
from sagedock.checking.sample import Sample, check_reply
from sagedock.containers.server import Container
from sagedock.wording import command, option
from sagedock_contract.programs import module_command
from sagedock_contract.text import some_of

_FINDINGS = "findings.jsonl"
_INSPECT = shlex.join(module_command("sagedock_serving.inspection")) + ' "$0" "$1"'
_WORKERS = re.compile(rb'^sagedock_workers\{model="model",state="(\w+)"\} (\d+)', re.MULTILINE)


def check_in_image(harness: Harness, contents: Contents, sample: Sample | None) -> list[Finding]:
    base = harness.new_folder()
    seen = harness.runner.base_as_seen(base)
    # One container does both, so that the requirements are installed once.
    serves = bool(sample) or not contents.is_code
    script = f"{_INSPECT} && exec serve" if serves else _INSPECT
    arguments = [
        "sh",
        "-c",
        script,
        str(seen / _FINDINGS),
        "code" if contents.is_code else "artifact",
    ]
    mounts, seconds = [contents.mount()], harness.startup_seconds
    with harness.start(
        arguments, base=base, mounts=mounts, environment=contents.environment, listens=serves
    ) as container:
        healthy = container.await_health(seconds)
        findings = list(_read(base / _FINDINGS))
        statuses = {finding.check: finding.status for finding in findings}
        if "load" not in statuses and "fail" not in statuses.values():
            findings.append(_unfinished(container, "load" if findings else "requirements", seconds))
        if healthy:
            findings += _workers(container, seconds)
        elif serves and not sample and statuses.get("load") == "pass":
            findings.append(Finding("workers", "fail", why_unhealthy(container)))
        if sample and healthy:
            findings.append(check_reply(sample.send(container, "/invocations"), container))
        elif sample and statuses.get("load") == "pass":
            findings.append(Finding("request", "fail", why_unhealthy(container)))
        elif sample:
            findings.append(Finding("request", "skip", "The model must load first."))
        else:
            fix = f"Give one with {option('sample')} or {option('data')}."
            findings.append(Finding("request", "skip", fix))
    return findings


def _read(path: Path) -> Iterator[Finding]:
    """The image's findings, with warnings of requirements that may not install on a later start."""
    for found in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        yield Finding(found["check"], found["status"], found["detail"])
        if unpinned := found.get("unpinned"):
            yield Finding(
                "requirements",
                "warn",
                f"No exact version is given for {some_of(unpinned)}, so a later start may get "
                "another version. Pin with ==.",
            )
        if fetched := found.get("fetched"):
            yield Finding(
                "requirements",
                "warn",
                f"Every start fetches {some_of(fetched)} from an index, which is slow, and fails "
                f"under network isolation. Pack them with the model ({command('pack', wheels=True)}"
                f"), or bake them into an image ({command('build', requirements='FILE')}).",
            )


def _workers(container: Container, seconds: float) -> list[Finding]:
    """Check that every worker loads. An endpoint is healthy with its first."""
    counts: dict[bytes, int] = {}

    def settled() -> bool:
        page = container.ask("GET", "/metrics").body
        counts.update((state, int(count)) for state, count in _WORKERS.findall(page))
        return not counts.get(b"loading")

    container.await_condition(settled, seconds)
    if not counts:  # an image from before these metrics, or one with many models
        return []
    ready, planned = counts[b"ready"], sum(counts.values())
    if ready == planned and container.exit_code is None:
        return [Finding("workers", "pass", f"{ready} of {planned} loaded.")]
    return [
        Finding(
            "workers",
            "warn",
            f"Only {ready} of {planned} loaded. Add memory, or lower "
            f"SAGEMAKER_MODEL_SERVER_WORKERS. {log_tail(container)}",
        )
    ]


def _unfinished(container: Container, step: str, seconds: float) -> Finding:
    if container.exit_code is None:
        return Finding(
            step,
            "fail",
            f"It had not finished after {seconds:g} s. Make it quicker, or raise "
            f"the endpoint's start-up timeout and {option('startup_timeout')}. "
            f"{log_tail(container)}",
        )
    return Finding(
        step,
        "fail",
        f"The inspection ended with code {container.exit_code}. {log_tail(container)} "
        f"If the image is older than this command, run: {command('build')}",
    )
