"""One request to S3, as each operation sees it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from sagedock.service.errors import ServiceError
from sagedock.service.protocol.signatures import Signature
from sagedock.service.s3 import conditions
from sagedock.service.s3.payloads import Payload
from sagedock.service.state.objects import Objects, StoredObject

COPY_SOURCE = "x-amz-copy-source"
MOST_LISTED, MOST_PARTS = 1000, 10_000


@dataclass(frozen=True)
class Download:
    """An answer whose body is still to be read. The sender closes `held` after it."""

    response: web.StreamResponse
    chunks: Iterator[bytes]
    held: ExitStack


S3Answer = web.Response | Download


class S3Call:
    def __init__(self, objects: Objects, signature: Signature, payload: Payload) -> None:
        request = signature.request
        self.objects, self.payload, self.region = objects, payload, signature.region
        self.method, self.query = request.method, request.query
        self.headers = {name.lower(): value for name, value in request.headers.items()}
        self.bucket, self.key = _split(request.raw_path.partition("?")[0])

    @property
    def source(self) -> tuple[str, str]:
        """The bucket and the key to copy from."""
        path, _, query = self.headers[COPY_SOURCE].partition("?")
        conditions.require_version(dict(parse_qsl(query)).get("versionId"))
        return _split(path)

    @contextmanager
    def reading_source(self) -> Iterator[StoredObject]:
        with self.objects.reading(*self.source) as source:
            if not conditions.is_wanted(self.headers, source, f"{COPY_SOURCE}-"):
                raise conditions.failed()
            yield source

    def require_writable(self, present: StoredObject | None) -> None:
        conditions.require_writable(self.headers, present)

    def number(self, name: str, least: int, most: int, default: int) -> int:
        text = self.query.get(name, str(default))
        if not re.fullmatch("[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ServiceError("InvalidArgument", f"{name} must be from {least} to {most}.")
        return int(text)

    def page_size(self, name: str) -> int:
        return min(self.number(name, 0, 2**31, default=MOST_LISTED), MOST_LISTED)

    def span(self, header: str, size: int) -> range | None:
        """The bytes that are asked for. None means all, which S3 also gives for a bad range."""
        match = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", self.headers.get(header, ""))
        if not match or not any(match.groups()):
            return None
        first, last = (int(text) if text else None for text in match.groups())
        if first is None:
            span = range(max(size - (last or 0), 0), size)
        elif last is not None and last < first:
            return None
        else:
            span = range(min(first, size), size if last is None else min(last + 1, size))
        if not span:
            raise ServiceError("InvalidRange", f"The object has only {size:,} bytes.", 416)
        return span


def etag_field(etag: str) -> dict[str, str]:
    return {"ETag": f'"{etag}"'}


def _split(path: str) -> tuple[str, str]:
    try:
        bucket, _, key = unquote(path, errors="strict").removeprefix("/").partition("/")
        key.encode()
    except UnicodeError:
        raise ServiceError("InvalidURI", "The key is not UTF-8. Rename it.") from None
    return bucket, key
