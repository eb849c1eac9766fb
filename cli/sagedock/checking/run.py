"""Decides which checks a request calls for, and runs them."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sagedock.checking import labels
from sagedock.checking.artifact import check_in_image
from sagedock.checking.contents import Contents, examine
from sagedock.checking.labels import Declared
from sagedock.checking.multi_model import check_multi_model
from sagedock.checking.report import Finding, Report
from sagedock.checking.sample import Sample
from sagedock.checking.serving import ServingChecks
from sagedock.checking.training import check_training
from sagedock.checking.trial import Bench
from sagedock.containers import ContainerOptions, make_runner, quotas
from sagedock.events import progress


@dataclass(frozen=True, kw_only=True)
class Request(ContainerOptions):
    """The arguments of `sagedock check`. It names a path, an image, or both."""

    path: str | None = None
    code: Path | None = None
    sample: Sample | None = None
    job: str | None = None
    guesses_framework: bool = False
    """Whether the artifact's files are to choose it."""
    startup_timeout: float = quotas.STARTUP_SECONDS


def run_checks(request: Request) -> Report:
    report = Report()
    with tempfile.TemporaryDirectory(prefix="sagedock-", ignore_cleanup_errors=True) as folder:
        scratch, contents, sample = Path(folder), None, request.sample
        if request.path:
            contents, findings = examine(request.path, request.code, scratch)
            report.add(request.path, findings)
            if not contents:
                return report
            if request.guesses_framework:
                request = replace(request, framework=contents.guess_framework())
        image = request.image_for("inference")
        bench = Bench(
            make_runner(request.runner, image, request.limits),
            scratch,
            request.environment,
            request.limits,
            request.startup_timeout,
        )
        declared = Declared.by(image) if request.image else None
        if request.path and contents and (not declared or declared.ours):
            with progress(f"Loading {request.path} in {image}"):
                report.add(request.path, check_in_image(bench, contents, sample))
            # Its faults are known now, and must not be laid at the image's door.
            contents, sample = None, None
        if declared:
            job = request.job or ("inference" if request.path or sample else declared.job)
            with progress(f"Testing {image} for {job}"):
                findings = [labels.check_platform(declared)]
                if job == "training":
                    findings += check_training(bench)
                else:
                    findings += _check_serving(bench, declared, contents, sample)
            report.add(f"{image} ({job})", findings)
    return report


def _check_serving(
    bench: Bench, image: Declared, model: Contents | None, sample: Sample | None
) -> Iterator[Finding]:
    yield from labels.check_labels(image)
    serving = ServingChecks(bench, model, sample)
    yield from serving.single_model()
    if serving.seconds_to_start is not None:
        yield serving.broken_model()
        if image.claims(labels.BIND_TO_PORT):
            yield serving.other_port()
    if image.claims(labels.MULTI_MODELS):
        yield from check_multi_model(serving)
