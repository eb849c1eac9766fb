import os
import re
import sys
from pathlib import Path

import click

from sagedock.containers import client
from sagedock.platform import media
from sagedock_contract.errors import UserError


def _url(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    match = re.fullmatch(
        r"(?:http://)?((?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?)(?:/|/invocations)?",
        text.strip().lower(),
    )
    if not match or int(match[2] or 0) > 65535:
        raise click.BadParameter(f"{text!r} is not an address such as http://127.0.0.1:8080.")
    return f"http://{match[1]}"


@click.command()
@click.argument("file", required=False)
@click.option("-d", "--data", metavar="TEXT", help="Send this text instead of a file.")
@click.option(
    "--model", metavar="NAME", help="The model to call: an archive's path in the endpoint's store."
)
@click.option(
    "--content-type",
    metavar="TYPE",
    help="The request's media type.  [default: guessed from the file name or content]",
)
@click.option("--accept", metavar="TYPE", help="The response's media type, such as text/csv.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    default=8080,
    show_default=True,
    help="The endpoint's port on this machine.",
)
@click.option(
    "--url", metavar="URL", callback=_url, help="The endpoint's address. Overrides --port."
)
def invoke(
    file: str | None,
    data: str | None,
    model: str | None,
    content_type: str | None,
    accept: str | None,
    port: int,
    url: str | None,
) -> None:
    """Send FILE, or standard input, to a running endpoint, and print the response.

    \b
    Examples:
      sagedock invoke shirt.png
      sagedock invoke rows.csv --accept text/csv --model team/model.tar.gz
      sagedock invoke --data '[[1, 2, 3]]'
    """
    body = _body(file, data)
    content_type = content_type or media.by_name(file or "") or media.by_content(body)
    if content_type is None:
        raise UserError("Cannot tell the body's media type. Give --content-type.")
    last = b"\n"

    def show(piece: bytes) -> None:
        nonlocal last
        last = piece
        click.echo(piece, nl=False)

    url = url or f"http://127.0.0.1:{port}"
    reply = client.invoke(url, body, content_type, accept, model, on_piece=show)
    if sys.stdout.isatty() and not last.endswith(b"\n"):
        click.echo()
    if reply.status >= 300:
        raise UserError(f"The endpoint answered {reply.status}: {client.summary(reply.body)}")


def _body(file: str | None, data: str | None) -> bytes:
    if data is not None:
        if file is not None:
            raise click.UsageError("Give FILE or --data, not both.")
        return os.fsencode(data)
    if file is None and sys.stdin.isatty():
        raise click.UsageError("There is nothing to send. Give FILE or --data.")
    if file is None or file == "-":
        return sys.stdin.buffer.read()
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read {file}: {error.strerror}. To send text, use --data."
        ) from None
