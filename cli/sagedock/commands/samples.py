"""Sample requests, from the options that `check` and `optimize` share."""

import os
from pathlib import Path

import click

from sagedock.checking.sample import Sample
from sagedock.containers import quotas
from sagedock.platform import media

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _header(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (text.isascii() and text.isprintable()):
        raise click.BadParameter(f"{text!r} is not a media type such as text/csv.")
    return text


content_type = click.option(
    "--content-type",
    metavar="TYPE",
    callback=_header,
    help="The request's media type.  [default: guessed from the file name or content]",
)
accept = click.option(
    "--accept",
    metavar="TYPE",
    callback=_header,
    help="The response's media type, such as text/csv.",
)


def read(source: Path | str, content_type: str | None, accept: str | None) -> Sample:
    """From a file, or from the text itself."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            body, named = stream.read(quotas.PAYLOAD_BYTES + 1), media.by_name(str(source))
    else:
        body, named = os.fsencode(source), None
    if len(body) > quotas.PAYLOAD_BYTES:
        limit = f"{quotas.PAYLOAD_BYTES:,} bytes"
        raise click.UsageError(f"An endpoint takes at most {limit}. Give a smaller sample.")
    content_type = content_type or named or media.by_content(body)
    if not content_type:
        raise click.UsageError("Cannot tell the sample's media type. Give --content-type.")
    return Sample(body, content_type, accept)
