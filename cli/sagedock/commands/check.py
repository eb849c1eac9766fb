import os
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

from sagedock.checking.report import Report
from sagedock.checking.run import CheckRequest, run_checks
from sagedock.checking.sample import Sample
from sagedock.commands import model_options, options, samples
from sagedock.containers import quotas
from sagedock.images.catalogue import JOBS, frameworks
from sagedock.images.engine import engine_problem, has_image
from sagedock.platform.artifacts import HUB_MODEL
from sagedock.storage import s3
from sagedock_contract.text import printable

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "skip": None}
_NARROWEST_DETAIL = 40


@click.command()
@click.argument("path", required=False)
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help=model_options.CODE_HELP,
)
@model_options.store
@click.option("--sample", type=samples.FILE, metavar="FILE", help="Send this file as a request.")
@click.option("-d", "--data", metavar="TEXT", help="Send this text as a request.")
@samples.content_type
@samples.accept
@click.option(
    "--image", metavar="NAME", help="Test this image. PATH, if given, is the model that it serves."
)
@click.option(
    "--job",
    type=click.Choice(JOBS),
    help="Test the image for training or inference.  [default: guessed from its CMD or name]",
)
@click.option(
    "--framework",
    type=click.Choice(frameworks(), case_sensitive=False),
    help="Load PATH in this framework's image.  [default: guessed from its files]",
)
@click.option(
    "--startup-timeout",
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    default=quotas.STARTUP_SECONDS,
    show_default=True,
    help="How long to wait for each container to start.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@options.framework_version
@options.device
@options.runner
@options.python
@options.environment
@options.memory
@options.cpus
@options.gpus
@options.volumes
@options.network
@options.cache
def check(
    path: str | None,
    image: str | None,
    framework: str | None,
    sample: Path | None,
    data: str | None,
    content_type: str | None,
    accept: str | None,
    as_json: bool,
    **settings: Any,
) -> int:
    """Find what would fail on SageMaker, and say how to fix it.

    PATH is an artifact (an archive, an unpacked folder or a job folder, on disk or in S3), a
    store of archives, or a folder of handler code. Leave it out to check the model that
    HF_MODEL_ID names. Any image can be tested against SageMaker's container contract. The exit
    code is 1 if any check fails.

    \b
    Examples:
      sagedock check model.tar.gz --sample shirt.png
      sagedock check src/ -e SAGEMAKER_PROGRAM=train.py
      sagedock check --image my-server:latest --json
    """
    if path and not image and _is_image(path):
        path, image = None, path
    has_model = path or settings["environment"].get(HUB_MODEL)
    if not has_model and not image:
        raise click.UsageError(f"Give an artifact or a code folder, {HUB_MODEL} or --image.")
    if image and settings["runner"] != "docker":
        raise click.UsageError("An image can be tested only with --runner docker.")
    if settings["code"] and not has_model:
        raise click.UsageError("--code needs an artifact. To check code alone, give it as PATH.")
    if settings["job"] and not image:
        raise click.UsageError("--job needs --image.")
    request = _sample(sample, data, content_type, accept)
    if settings["job"] == "training" and (path or request):
        raise click.UsageError("--job training takes no artifact and no request.")

    settings |= {"framework": framework} if framework else {}
    report = run_checks(CheckRequest(path=path, image=image, sample=request, **settings))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    click.echo(report.as_json() if as_json else as_table(report, width))
    return 0 if report.passed else 1


def _is_image(name: str) -> bool:
    if os.path.lexists(name) or s3.is_address(name):
        return False
    return not engine_problem() and has_image(name)


def _sample(
    file: Path | None, data: str | None, content_type: str | None, accept: str | None
) -> Sample | None:
    if file and data is not None:
        raise click.UsageError("Give --sample or --data, not both.")
    if (source := file or data) is not None:
        return samples.read(source, content_type, accept)
    if content_type or accept:
        raise click.UsageError("--content-type and --accept need --sample or --data.")
    return None


def as_table(report: Report, width: int | None) -> str:
    """With no width, each finding keeps to one line, for grep."""
    lines = []
    for subject, findings in report.subjects.items():
        lines.append(click.style(printable(subject), bold=True))
        column = max(len(finding.check) for finding in findings)
        indent = " " * (column + len("  PASS    "))
        for finding in findings:
            detail = printable(" ".join(finding.detail.split()))
            if width:
                room = max(width - len(indent), _NARROWEST_DETAIL)
                parts = textwrap.wrap(detail, room, break_long_words=False, break_on_hyphens=False)
                detail = f"\n{indent}".join(parts)
            status = click.style(finding.status.upper(), fg=_COLOURS[finding.status])
            lines.append(f"  {status}  {finding.check:<{column}}  {detail}")
        lines.append("")
    counts = report.counts()
    total = (
        f"{counts['pass']} passed, {counts['fail']} failed, "
        f"{counts['warn']} warned, {counts['skip']} skipped"
    )
    return "\n".join([*lines, total])
