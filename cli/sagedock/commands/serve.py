from typing import Any

import click

from sagedock.commands import options
from sagedock.events import say
from sagedock.platform.endpoints.endpoint import Endpoint


@click.command()
@click.argument("path")
@click.option(
    "--name", metavar="ENDPOINT", help="Answer boto3 under this name only, not under any."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8080,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Listen here. Callers are not authenticated.",
)
@click.option(
    "--store/--artifact",
    default=None,
    help="Take a folder as a store of archives, or as one model, whatever it holds.",
)
@click.option(
    "--max-models",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep at most N of a store's models loaded.",
)
@click.option("--reload", is_flag=True, help="Restart a model when its files change.")
@click.option(
    "--async-output",
    metavar="FOLDER",
    help="Keep the results of asynchronous calls here, or below an s3:// prefix.",
)
@options.container
def serve(path: str, **settings: Any) -> None:
    """Serve PATH as a SageMaker endpoint until Ctrl-C.

    PATH is one artifact (model.tar.gz, a .mar, an unpacked folder or a job folder), or a store of
    archives in any subfolders, which load on first use. It may be an s3:// address.

    Call it with `sagedock invoke`, with a POST to /invocations, or with boto3's sagemaker-runtime
    client, given endpoint_url.

    \b
    Examples:
      sagedock serve model.tar.gz
      sagedock serve my-model/ --reload
      sagedock serve s3://bucket/models/ --max-models 5
    """
    with Endpoint(path, **settings) as endpoint:
        try:
            say(f"Ready at {endpoint.url} (Ctrl-C stops it)")
            endpoint.wait()
        except KeyboardInterrupt:
            say("Stopping once the requests in hand are answered (Ctrl-C again stops at once)")
