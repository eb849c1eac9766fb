"""Options that the commands which run a model share."""

from typing import Any

import click
from click.core import ParameterSource

output = click.option(
    *("-o", "--output"),
    metavar="FILE",
    required=True,
    help="The .tar.gz to write, on disk or in S3. A folder gets a model.tar.gz.",
)
code = click.option(
    "--code",
    metavar="FOLDER",
    help="The handler's folder, in place of the artifact's code/ or the job's source.",
)
store = click.option(
    "--store/--artifact",
    default=None,
    help="Take a folder as a store of archives, or as one model, whatever it holds.",
)


def chosen(settings: dict[str, Any]) -> dict[str, Any]:
    """Less a framework that the user did not name, since a job's own goes before the default."""
    source = click.get_current_context().get_parameter_source("framework")
    is_named = source is not ParameterSource.DEFAULT
    return {name: value for name, value in settings.items() if is_named or name != "framework"}
