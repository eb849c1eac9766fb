"""Decides which checks a request calls for, and runs them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sagedock.checking import labels
from sagedock.checking.artifact import check_in_image
from sagedock.checking.contents import Contents, examine, hub_contents
from sagedock.checking.harness import Harness
from sagedock.checking.labels import ImageConfig
from sagedock.checking.multi_model import check_multi_model
from sagedock.checking.report import Finding, Report
from sagedock.checking.sample import Sample
from sagedock.checking.serving import ServingChecks
from sagedock.checking.training import check_training
from sagedock.containers import quotas
from sagedock.events import progress
from sagedock.platform.artifacts import HUB_MODEL, PROGRAM, Artifact, ModelOptions, find_model
from sagedock.storage import s3
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError


@dataclass(frozen=True, kw_only=True)
class CheckRequest(ModelOptions):
    """The arguments of `sagedock check`. It names a model, an image, or both."""

    path: str | None = None
    store: bool | None = None
    sample: Sample | None = None
    job: str | None = None
    startup_timeout: float = quotas.STARTUP_SECONDS


def run_checks(request: CheckRequest) -> Report:
    report, storage = Report(), s3.users_storage()
    artifacts = _artifacts(request, storage)
    image = ImageConfig.inspect(request.make_runner("inference").image) if request.image else None
    # A third-party image needs a model that it can load, so test it with the first artifact.
    foreign = image if image and not image.own_image else None
    untested = image
    for subject, artifact in artifacts.items():
        with temporary_folder() as scratch:
            job = artifact.fetch_job(scratch, storage)
            contents, findings = examine(artifact, job, request, scratch, storage)
            report.add(subject, findings)
            if contents and not foreign:
                report.add(subject, _load(request.following(job), subject, contents, scratch))
            elif contents and untested:
                _check_image(request, untested, contents, report, scratch)
                untested = None
    if not artifacts and not foreign and (subject := request.environment.get(HUB_MODEL, "")):
        with temporary_folder() as scratch:
            contents, findings = hub_contents(request, scratch, storage)
            report.add(
                subject, [*findings, *_load(request.for_hub_model(), subject, contents, scratch)]
            )
    if untested and not (foreign and artifacts):
        with temporary_folder() as scratch:
            _check_image(request, untested, None, report, scratch)
    return report


def _artifacts(request: CheckRequest, storage: s3.Storage) -> dict[str, Artifact]:
    """The artifacts to check, by their names in the report."""
    if not (path := request.path):
        return {}
    program = request.environment.get(PROGRAM)
    holds_program = bool(program) and Path(path, str(program)).is_file()
    store = False if request.store is None and holds_program else request.store
    if (source := find_model(path, request, storage, store)) is None:
        return {}
    if isinstance(source, Artifact):
        return {path: source}
    if not source.models:
        raise UserError(f"There is nothing in {path}. Check the path.")
    source.refuse_code(request)
    locations = (f"{path.rstrip('/')}/{name}" for name in source.models)
    return {location: Artifact(location, packed=True) for location in locations}


def _load(request: CheckRequest, subject: str, contents: Contents, scratch: Path) -> list[Finding]:
    if not request.names_framework:
        framework = contents.guess_framework(
            bool(request.framework_version), request.environment.get(PROGRAM)
        )
        request = replace(request, framework=framework)
    harness = Harness(request.make_runner("inference"), scratch, request.startup_timeout)
    with progress(f"Loading {subject} in {harness.runner.image}"):
        return check_in_image(harness, contents, request.sample)


def _check_image(
    request: CheckRequest, image: ImageConfig, model: Contents | None, report: Report, scratch: Path
) -> None:
    job = request.job or ("inference" if request.path or request.sample else image.job)
    harness = Harness(request.make_runner(job), scratch, request.startup_timeout)
    # A sample meant for the user's model would fail on the probe model, and blame the image.
    sample = request.sample if model or not request.path else None
    with progress(f"Testing {image.name} for {job}"):
        findings = [labels.check_platform(image)]
        if job == "training":
            findings += check_training(harness)
        else:
            findings += _check_serving(harness, image, model, sample)
    report.add(f"{image.name} ({job})", findings)


def _check_serving(
    harness: Harness, image: ImageConfig, model: Contents | None, sample: Sample | None
) -> Iterator[Finding]:
    yield from labels.check_labels(image)
    serving = ServingChecks(harness, model, sample)
    yield from serving.single_model()
    if serving.seconds_to_start is not None:
        yield serving.broken_model()
        if image.claims(labels.BIND_TO_PORT):
            yield serving.other_port()
    if image.claims(labels.MULTI_MODELS):
        yield from check_multi_model(serving)
