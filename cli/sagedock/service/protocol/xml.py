"""The XML that S3, STS and IAM answer in."""

import time
from collections.abc import Mapping
from xml.sax.saxutils import escape

from aiohttp import web

_ENTITIES = {"\r": "&#13;"}


class Markup(str):
    """Text that is XML already."""


def response(
    root: str, content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    text = f'<?xml version="1.0" encoding="UTF-8"?>\n{element(root, content)}'
    body = text.encode(errors="replace")
    return web.Response(body=body, status=status, headers=headers, content_type="application/xml")


def element(name: str, content: object) -> str:
    """Write an element. A mapping gives children, a list repeats it, and None leaves it out."""
    if content is None:
        return ""
    if isinstance(content, list):
        return "".join(element(name, each) for each in content)
    if isinstance(content, dict):
        text = "".join(element(key, value) for key, value in content.items())
    elif isinstance(content, bool):
        text = str(content).lower()
    else:
        text = content if isinstance(content, Markup) else escaped(str(content))
    return f"<{name}>{text}</{name}>"


def escaped(text: str) -> str:
    return escape(text, _ENTITIES)


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))
