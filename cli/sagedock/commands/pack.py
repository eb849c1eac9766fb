from typing import Any

import click

from sagedock.commands import model_options, options
from sagedock.platform.packaging import run


@click.command()
@click.argument("path", required=False)
@model_options.output
@model_options.code
@click.option(
    "--wheels", is_flag=True, help="Add the requirements' wheels, for an endpoint with no network."
)
@click.option("--torchserve", is_flag=True, help="Add a manifest and a handler for TorchServe.")
@options.framework
@options.framework_version
@options.device
@options.image
@options.runner
@options.python
@options.environment
@options.volumes
@options.cache
def pack(**settings: Any) -> None:
    """Write the model.tar.gz that SageMaker deploys, from PATH and its code.

    PATH is a job folder, an archive or a model's folder, on disk or in S3. The same input gives
    the same bytes. Hidden files, virtual environments and job folders are left out. With no PATH,
    the model that HF_MODEL_ID names is downloaded. An image is run only for that and for --wheels.

    \b
    Examples:
      sagedock pack sagedock-jobs/first --output model.tar.gz
      sagedock pack weights/ --code src/ --wheels --output s3://bucket/models/first.tar.gz
    """
    run.pack(**model_options.chosen(settings))
