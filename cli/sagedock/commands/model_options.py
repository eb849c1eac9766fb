"""Options that the commands which run a model share."""

from typing import Any

import click
from click.core import ParameterSource

CODE_HELP = "Use the handler in this folder, instead of the artifact's code/ or the job's source."

output = click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    help="The .tar.gz to write, on disk or in S3. Given a folder, write model.tar.gz in it.",
)
code = click.option(
    "--code",
    metavar="FOLDER",
    help=CODE_HELP,
)
store = click.option(
    "--store/--artifact",
    default=None,
    help="Treat a folder as a store of archives, or as one model.  [default: guessed]",
)


def chosen(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop `framework` unless the user gave it, so that a job's framework beats the default."""
    source = click.get_current_context().get_parameter_source("framework")
    is_named = source is not ParameterSource.DEFAULT
    return {name: value for name, value in settings.items() if is_named or name != "framework"}
