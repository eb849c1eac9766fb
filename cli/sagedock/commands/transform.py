from typing import Any

import click

from sagedock import api
from sagedock.commands import model_options, options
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
@click.argument("model")
@click.argument("input")
@click.argument("output")
@model_options.code
@click.option(
    "--content-type", metavar="TYPE", help="The inputs' type, if their names do not tell."
)
@click.option("--accept", metavar="TYPE", help="The type to answer in, such as text/csv.")
@click.option(
    "--split",
    type=click.Choice(LINE_OR_NONE, case_sensitive=False),
    help="By default CSV and JSON Lines are split by line, and other files are sent whole.",
)
@click.option(
    "--assemble",
    type=click.Choice(LINE_OR_NONE, case_sensitive=False),
    help="`line` ends each answer with a line feed. By default, as --split.",
)
@click.option(
    "--skip-lines",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    help="Leave out the first N lines of each file, such as a title.",
)
@click.option(
    "--header",
    type=click.Choice(HEADERS, case_sensitive=False),
    help="Whether each CSV file begins with a header. By default, names above numbers are one.",
)
@click.option(
    "--compression",
    type=click.Choice(COMPRESSIONS, case_sensitive=False),
    help="By default gzipped text is unpacked.",
)
@click.option(
    "--input-filter", metavar="PATH", help="What to send of each record, such as '$[1:]'."
)
@click.option(
    "--join-source",
    type=click.Choice(JOIN_SOURCES, case_sensitive=False),
    help="`input` writes each record before its answer.",
)
@click.option("--output-filter", metavar="PATH", help="What to keep of that, such as '$[0,-1]'.")
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES, case_sensitive=False),
    help="Fill each request with lines, or send one at a time.",
)
@click.option(
    "--max-payload",
    "max_payload_mb",
    type=click.IntRange(min=0),
    metavar="MB",
    help="The largest request. 0 lets a whole file be of any size.",
)
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="Requests at a time.")
@click.option(
    "--retries",
    type=click.IntRange(min=0),
    metavar="N",
    default=TransformJob.retries,
    show_default=True,
    help="Further tries after a server error or a timeout.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, MAX_TIMEOUT_SECONDS),
    metavar="SECONDS",
    default=TransformJob.timeout,
    show_default=True,
    help="How long to wait for each answer.",
)
@click.option("--quiet", is_flag=True, help="Show the container's log only if it ends.")
@options.container
def transform(**settings: Any) -> None:
    """Run each file in INPUT through MODEL, and write <name>.out in OUTPUT.

    MODEL is an artifact or a job folder, INPUT a file or folder, and OUTPUT a folder. Each may be
    an s3:// address. Unless you set them, the container chooses strategy, payload and concurrency.

    \b
    Examples:
      sagedock transform model.tar.gz rows/ results/ --accept text/csv
      sagedock transform model.tar.gz rows/ results/ --input-filter '$[1:]' --join-source input
      sagedock transform model.tar.gz s3://bucket/photos/ s3://bucket/labels/
    """
    result = api.transform(TransformJob(**model_options.chosen(settings)))
    if failed := len(result.failures):
        total = failed + len(result.outputs)
        raise UserError(f"{failed:,} of {total:,} files failed, for the reasons above.")
