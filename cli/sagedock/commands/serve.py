from typing import Any

import click

from sagedock import terminal
from sagedock.commands import model_options, options
from sagedock.commands.main import INTERRUPTED
from sagedock.events import say
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.endpoints.handle import EndpointHandle
from sagedock.storage.s3 import users_storage


class _Foreground(EndpointHandle):
    ended_gracefully = False

    def _announce(self, status: str) -> None:
        if status == "InService":
            say(f"Ready at {self.url} (Ctrl-C stops it)")
        elif status == "Stopping":
            say("Stopping once the current requests are answered")
        self.ended_gracefully = self.status == "Stopping" and not self._killed.is_set()
        super()._announce(status)


@click.command()
@click.argument("path", required=False)
@model_options.code
@click.option(
    "--name",
    metavar="ENDPOINT",
    help="The EndpointName that boto3 must use.  [default: any name is accepted]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8080,
    show_default=True,
    help="The port to listen on. 0 picks a free port.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Callers are not authenticated.",
)
@model_options.store
@click.option(
    "--max-models",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep at most N of a store's models loaded.",
)
@click.option("--reload", is_flag=True, help="Reload a model when its files change.")
@click.option(
    "--async-input",
    metavar="FOLDER",
    help="Let asynchronous calls read their InputLocation below this folder or s3:// prefix.  "
    "[default: they may read nothing]",
)
@click.option(
    "--async-output",
    metavar="FOLDER",
    help="Write the results of asynchronous calls to this folder or s3:// prefix.  "
    "[default: a temporary folder]",
)
@options.container
@options.attach
def serve(**settings: Any) -> int:
    """Serve PATH as a SageMaker endpoint until Ctrl-C.

    PATH is one artifact (model.tar.gz, a .mar, an unpacked folder or a job folder), or a store of
    archives in any subfolders, which load on first use. It may be an s3:// address. Leave it out
    for a model on the Hugging Face Hub, and set HF_MODEL_ID.

    Call it with `sagedock invoke`, with a POST to /invocations, or with boto3's sagemaker-runtime
    client, given endpoint_url.

    \b
    Examples:
      sagedock serve model.tar.gz
      sagedock serve sagedock-jobs/first --code src/ --reload
      sagedock serve s3://bucket/models/ --max-models 5
      sagedock serve -e HF_MODEL_ID=dslim/bert-base-NER
    """
    endpoint = _Foreground(EndpointConfig(**model_options.chosen(settings)), users_storage())
    terminal.run_to_end(endpoint)
    return 0 if endpoint.ended_gracefully else INTERRUPTED
