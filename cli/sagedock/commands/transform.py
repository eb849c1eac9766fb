from typing import Any

import click

from sagedock import api
from sagedock.commands import model_options, options
from sagedock.platform.artifacts import HUB_MODEL
from sagedock.platform.transforms.settings import (
    COMPRESSIONS,
    HEADERS,
    JOIN_SOURCES,
    LINE_OR_NONE,
    MAX_TIMEOUT_SECONDS,
    STRATEGIES,
    TransformJob,
)
from sagedock_contract.errors import UserError


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]")
@click.argument("input")
@click.argument("output")
@model_options.code
@click.option(
    "--content-type",
    metavar="TYPE",
    help="The inputs' media type.  [default: guessed from the file names]",
)
@click.option("--accept", metavar="TYPE", help="The outputs' media type, such as text/csv.")
@click.option(
    "--split",
    type=click.Choice(LINE_OR_NONE, case_sensitive=False),
    help="Split each file into lines, or send it whole.  "
    "[default: line for CSV and JSON Lines, otherwise none]",
)
@click.option(
    "--assemble",
    type=click.Choice(LINE_OR_NONE, case_sensitive=False),
    help="`line` ends each response with a line feed.  [default: the same as --split]",
)
@click.option(
    "--skip-lines",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    help="Skip the first N lines of each file, such as a title.",
)
@click.option(
    "--header",
    type=click.Choice(HEADERS, case_sensitive=False),
    help="Whether each CSV file begins with a header.  "
    "[default: present if a row of names comes before a row of numbers]",
)
@click.option(
    "--compression",
    type=click.Choice(COMPRESSIONS, case_sensitive=False),
    help="How the inputs are compressed.  [default: gzipped text is detected]",
)
@click.option(
    "--input-filter",
    metavar="PATH",
    help="A JSONPath for the part of each record to send, such as '$[1:]'.",
)
@click.option(
    "--join-source",
    type=click.Choice(JOIN_SOURCES, case_sensitive=False),
    help="`input` joins each input record to its result.  [default: none]",
)
@click.option(
    "--output-filter",
    metavar="PATH",
    help="A JSONPath for the part of each result to keep, after any join, such as '$[0,-1]'.",
)
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES, case_sensitive=False),
    help="Send as many records in each request as fit, or only one.",
)
@click.option(
    "--max-payload",
    "max_payload_mb",
    type=click.IntRange(min=0),
    metavar="MB",
    help="The largest request size. 0 removes the limit for files that are sent whole.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    help="Send up to N requests at a time.",
)
@click.option(
    "--retries",
    type=click.IntRange(min=0),
    metavar="N",
    default=TransformJob.retries,
    show_default=True,
    help="Retry a request up to N times after a server error or a timeout.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, MAX_TIMEOUT_SECONDS),
    metavar="SECONDS",
    default=TransformJob.timeout,
    show_default=True,
    help="How long to wait for each response.",
)
@click.option("--quiet", is_flag=True, help="Show the container's log only if the container fails.")
@options.container
def transform(models: tuple[str, ...], **settings: Any) -> None:
    """Run each file in INPUT through MODEL, and write <name>.out in OUTPUT.

    MODEL is an artifact or a job folder, INPUT a file or folder, and OUTPUT a folder. Each may be
    an s3:// address. Unless you set them, the container chooses strategy, payload and concurrency.
    Leave MODEL out for a model on the Hugging Face Hub, and set HF_MODEL_ID.

    \b
    Examples:
      sagedock transform model.tar.gz rows/ results/ --accept text/csv
      sagedock transform model.tar.gz rows/ results/ --input-filter '$[1:]' --join-source input
      sagedock transform model.tar.gz s3://bucket/photos/ s3://bucket/labels/
    """
    if models[1:]:
        raise click.UsageError("Give one MODEL, one INPUT and one OUTPUT. INPUT may be a folder.")
    if not models and not settings["environment"].get(HUB_MODEL):
        raise click.UsageError(f"Give MODEL, INPUT and OUTPUT, or set {HUB_MODEL} with --env.")
    result = api.transform(TransformJob(next(iter(models), None), **model_options.chosen(settings)))
    if failed := len(result.failures):
        total = failed + len(result.outputs)
        raise UserError(f"{failed:,} of {total:,} files failed, for the reasons above.")
