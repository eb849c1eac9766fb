"""S3's operations, on path-style addresses."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from email.utils import formatdate
from functools import partial
from urllib.parse import quote, unquote

from aiohttp import web

from sagedock.service.errors import ServiceError
from sagedock.service.protocol import xml
from sagedock.service.protocol.signatures import PRESIGNING
from sagedock.service.s3.payloads import Payload
from sagedock.service.state.objects import Listed, Objects, StoredObject

_STORED_HEADERS = re.compile(
    r"content-(type|encoding|language|disposition)|cache-control|expires|x-amz-meta-.*"
)
_KNOWN_HEADERS = re.compile(
    r"x-amz-(date|content-sha256|meta-.*|metadata-directive|(sdk-)?checksum-.*|user-agent"
    r"|copy-source(-range|-if-match)?|(source-)?expected-bucket-owner|mp-object-size)"
)
_LISTING = "delimiter prefix encoding-type max-keys"
_MOST_KEYS, _MOST_PARTS = 1000, 10_000
# An object may be a web page, which must not act with the console's origin.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class Download:
    """An answer whose body is still to be read. The sender closes `held` after it."""

    response: web.StreamResponse
    chunks: Iterator[bytes]
    held: ExitStack


S3Answer = web.Response | Download


class S3Call:
    """One request, with a method for each operation. They block."""

    def __init__(self, objects: Objects, request: web.BaseRequest, payload: Payload) -> None:
        self._objects, self._request, self._payload = objects, request, payload
        self._headers, self._query = request.headers, request.query
        self._bucket, self._key = _split(request.raw_path.partition("?")[0])

    @property
    def unused_headers(self) -> list[str]:
        names = (name.lower() for name in self._headers)
        unknown = [n for n in names if n.startswith("x-amz-") and not _KNOWN_HEADERS.fullmatch(n)]
        return unknown + self._payload.unchecked

    def answer(self) -> S3Answer:
        level = "object" if self._key else "bucket" if self._bucket else "service"
        method = self._request.method
        given = {n for n in self._query if not n.startswith(("response-", "x-", "content-"))}
        given -= PRESIGNING
        for route, operation in _ROUTES.items():
            required, _, optional = route[2].partition("|")
            allowed = {*required.split(), *optional.split()}
            if route[:2] == (level, method) and set(required.split()) <= given <= allowed:
                return operation(self)
        what = f"{method} on S3's {level}" + (f" with ?{'&'.join(sorted(given))}" if given else "")
        raise ServiceError("NotImplemented", f"sagedock does not support {what[:200]}.", 501)

    def list_buckets(self) -> S3Answer:
        prefix = self._query.get("prefix", "")
        buckets = [
            {"Name": name, "CreationDate": xml.timestamp(created)}
            for name, created in self._objects.buckets()
            if name.startswith(prefix) and name > self._query.get("continuation-token", "")
        ]
        size = self._number("max-buckets", 1, 10_000, default=10_000)
        token = buckets[size - 1]["Name"] if buckets[size:] else None
        fields = {"Buckets": {"Bucket": buckets[:size]}, "ContinuationToken": token}
        return xml.response("ListAllMyBucketsResult", fields)

    def create_bucket(self) -> S3Answer:
        region = self._payload.document().findtext("{*}LocationConstraint") or "us-east-1"
        self._objects.create_bucket(self._bucket, region)
        return web.Response(headers={"Location": f"/{self._bucket}"})

    def head_bucket(self) -> S3Answer:
        self._objects.region_of(self._bucket)
        return web.Response()

    def locate_bucket(self) -> S3Answer:
        region = self._objects.region_of(self._bucket)
        return xml.response("LocationConstraint", "" if region == "us-east-1" else region)

    def delete_bucket(self) -> S3Answer:
        self._objects.delete_bucket(self._bucket)
        return web.Response(status=204)

    def list_objects(self) -> S3Answer:
        query, is_old = self._query, "list-type" not in self._query
        encode = quote if query.get("encoding-type") == "url" else xml.escaped
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        marker, token = (
            query.get("marker" if is_old else "start-after"),
            query.get("continuation-token"),
        )
        limit = self._number("max-keys", 0, 2**31, default=_MOST_KEYS)
        after = unquote(token) if token else marker or ""
        found, more = self._objects.list_keys(
            self._bucket, prefix, delimiter, after, min(limit, _MOST_KEYS)
        )

        def echoed(text: str | None) -> xml.Markup | None:
            return None if text is None else xml.Markup(encode(text))

        fields = {
            "Name": self._bucket,
            # botocore decodes the prefix only in the newer listing.
            "Prefix": prefix if is_old else echoed(prefix),
            "Delimiter": echoed(delimiter or None),
            "Marker" if is_old else "StartAfter": echoed(marker),
            "MaxKeys": limit,
            "EncodingType": query.get("encoding-type"),
            "IsTruncated": more,
            "Contents": [_contents(each, encode) for each in found if each.etag],
            "CommonPrefixes": [{"Prefix": echoed(each.key)} for each in found if not each.etag],
        }
        if is_old:
            fields["NextMarker"] = echoed(found[-1].key) if more else None
        else:
            fields |= {"KeyCount": len(found), "ContinuationToken": token}
            fields["NextContinuationToken"] = quote(found[-1].key) if more else None
        return xml.response("ListBucketResult", fields)

    def delete_objects(self) -> S3Answer:
        document = self._payload.document()
        keys = [each.text or "" for each in document.iterfind("{*}Object/{*}Key")]
        if not 1 <= len(keys) <= _MOST_KEYS:
            raise ServiceError("MalformedXML", f"Name 1 to {_MOST_KEYS} objects.")
        self._objects.delete(self._bucket, keys)
        is_quiet = document.findtext("{*}Quiet") == "true"
        return xml.response("DeleteResult", {"Deleted": [{"Key": k} for k in keys if not is_quiet]})

    def get_object(self) -> S3Answer:
        with ExitStack() as held:
            found = held.enter_context(self._objects.reading(self._bucket, self._key))
            _require_match(self._headers.get("If-Match"), found)
            modified = int(found.modified)
            if (since := self._request.if_unmodified_since) and modified > since.timestamp():
                raise _precondition_failed()
            headers = {"content-type": "binary/octet-stream", **found.headers, **_INERT}
            headers |= _etag(found.etag) | {"Accept-Ranges": "bytes"}
            headers["Last-Modified"] = formatdate(modified, usegmt=True)
            for name, value in self._query.items():
                if name.startswith("response-") and _STORED_HEADERS.fullmatch(name[9:]):
                    headers[name[9:]] = "".join(filter(str.isprintable, value))
            since = self._request.if_modified_since
            if _matches(self._headers.get("If-None-Match"), found) or (
                since and modified <= since.timestamp()
            ):
                return web.Response(status=304, headers=_etag(found.etag))
            span = _span(self._headers.get("Range", ""), found.size)
            if span:
                headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{found.size}"
            response = web.StreamResponse(status=206 if span else 200, headers=headers)
            response.content_length = len(span) if span else found.size
            wanted = range(0) if self._request.method == "HEAD" else span
            return Download(response, self._objects.chunks(found, wanted), held.pop_all())

    def get_tags(self) -> S3Answer:
        """Answer that there are no tags. The `aws` command asks before it copies an object."""
        with self._objects.reading(self._bucket, self._key):
            return xml.response("Tagging", {"TagSet": ""})

    def put_object(self) -> S3Answer:
        objects, headers = self._objects, self._stored_headers()
        objects.region_of(self._bucket)
        if "x-amz-copy-source" not in self._headers:
            blob = objects.write(self._payload.chunks())
            objects.put(self._bucket, self._key, blob, headers, self._check_write)
            return web.Response(headers=_etag(blob.etag))
        with ExitStack() as held:
            source = self._copy_source(held)
            blob = objects.write(objects.chunks(source))
        if self._headers.get("x-amz-metadata-directive") != "REPLACE":
            headers = source.headers
        stored = objects.put(self._bucket, self._key, blob, headers, self._check_write)
        modified = {"LastModified": xml.timestamp(stored.modified)}
        return xml.response("CopyObjectResult", _etag(blob.etag) | modified)

    def delete_object(self) -> S3Answer:
        self._objects.delete(self._bucket, [self._key])
        return web.Response(status=204)

    def start_upload(self) -> S3Answer:
        upload = self._objects.start_upload(self._bucket, self._key, self._stored_headers())
        fields = {"Bucket": self._bucket, "Key": self._key, "UploadId": upload}
        return xml.response("InitiateMultipartUploadResult", fields)

    def put_part(self) -> S3Answer:
        objects, number = self._objects, self._number("partNumber", 1, _MOST_PARTS, default=1)
        put = partial(objects.put_part, self._bucket, self._key, self._query["uploadId"], number)
        if "x-amz-copy-source" not in self._headers:
            put(blob := objects.write(self._payload.chunks()))
            return web.Response(headers=_etag(blob.etag))
        with ExitStack() as held:
            source = self._copy_source(held)
            span = _span(self._headers.get("x-amz-copy-source-range", ""), source.size)
            put(blob := objects.write(objects.chunks(source, span)))
        return xml.response("CopyPartResult", _etag(blob.etag))

    def complete_upload(self) -> S3Answer:
        try:
            parts = [
                (int(each.findtext("{*}PartNumber", "")), each.findtext("{*}ETag", "").strip('"'))
                for each in self._payload.document().iterfind("{*}Part")
            ]
        except ValueError:
            raise ServiceError("MalformedXML", "Each part needs a PartNumber.") from None
        stored = self._objects.complete_upload(
            self._bucket, self._key, self._query["uploadId"], parts, self._check_write
        )
        fields = {"Bucket": self._bucket, "Key": self._key, **_etag(stored.etag)}
        return xml.response("CompleteMultipartUploadResult", fields)

    def abort_upload(self) -> S3Answer:
        self._objects.abort_upload(self._bucket, self._key, self._query["uploadId"])
        return web.Response(status=204)

    def list_uploads(self) -> S3Answer:
        self._objects.region_of(self._bucket)
        uploads = [
            {"UploadId": upload, "Key": key, "Initiated": xml.timestamp(started)}
            for upload, key, started in self._objects.uploads(self._bucket)
            if key.startswith(self._query.get("prefix", ""))
        ]
        return xml.response("ListMultipartUploadsResult", {"IsTruncated": False, "Upload": uploads})

    def _stored_headers(self) -> dict[str, str]:
        lowered = {name.lower(): value for name, value in self._headers.items()}
        return {name: value for name, value in lowered.items() if _STORED_HEADERS.fullmatch(name)}

    def _copy_source(self, held: ExitStack) -> StoredObject:
        bucket, key = _split(self._headers["x-amz-copy-source"].partition("?")[0])
        source = held.enter_context(self._objects.reading(bucket, key))
        _require_match(self._headers.get("x-amz-copy-source-if-match"), source)
        return source

    def _check_write(self, present: StoredObject | None) -> None:
        _require_match(self._headers.get("If-Match"), present)
        if _matches(self._headers.get("If-None-Match"), present):
            raise _precondition_failed()

    def _number(self, name: str, least: int, most: int, default: int) -> int:
        text = self._query.get(name, str(default))
        if not re.fullmatch("[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ServiceError("InvalidArgument", f"{name} must be from {least} to {most}.")
        return int(text)


# The last item names the parameters that a request must have, and after a bar those that it may.
_ROUTES: Mapping[tuple[str, str, str], Callable[[S3Call], S3Answer]] = {
    ("service", "GET", "| prefix max-buckets continuation-token"): S3Call.list_buckets,
    ("bucket", "PUT", ""): S3Call.create_bucket,
    ("bucket", "HEAD", ""): S3Call.head_bucket,
    ("bucket", "DELETE", ""): S3Call.delete_bucket,
    ("bucket", "GET", "location"): S3Call.locate_bucket,
    ("bucket", "GET", "uploads | prefix"): S3Call.list_uploads,
    ("bucket", "GET", f"| {_LISTING} marker"): S3Call.list_objects,
    ("bucket", "GET", f"list-type | {_LISTING} start-after continuation-token fetch-owner"): (
        S3Call.list_objects
    ),
    ("bucket", "POST", "delete"): S3Call.delete_objects,
    ("object", "GET", ""): S3Call.get_object,
    ("object", "HEAD", ""): S3Call.get_object,
    ("object", "GET", "tagging"): S3Call.get_tags,
    ("object", "PUT", ""): S3Call.put_object,
    ("object", "DELETE", ""): S3Call.delete_object,
    ("object", "POST", "uploads"): S3Call.start_upload,
    ("object", "PUT", "uploadId partNumber"): S3Call.put_part,
    ("object", "POST", "uploadId"): S3Call.complete_upload,
    ("object", "DELETE", "uploadId"): S3Call.abort_upload,
}


def _split(path: str) -> tuple[str, str]:
    try:
        bucket, _, key = unquote(path, errors="strict").removeprefix("/").partition("/")
        key.encode()
    except UnicodeError:
        raise ServiceError("InvalidURI", "The key is not UTF-8. Rename it.") from None
    return bucket, key


def _contents(entry: Listed, encode: Callable[[str], str]) -> xml.Markup:
    """A listed object's XML, written out since a page has a thousand."""
    return xml.Markup(
        f"<Key>{encode(entry.key)}</Key><LastModified>{xml.timestamp(entry.modified)}"
        f'</LastModified><ETag>"{entry.etag}"</ETag><Size>{entry.size}</Size>'
        "<StorageClass>STANDARD</StorageClass>"
    )


def _span(header: str, size: int) -> range | None:
    """The bytes that are asked for. None means all, which S3 also gives for a malformed range."""
    match = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", header)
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


def _etag(etag: str) -> dict[str, str]:
    return {"ETag": f'"{etag}"'}


def _matches(header: str | None, found: StoredObject | None) -> bool:
    listed = {each.strip(' "') for each in (header or "").split(",")}
    return bool(found and listed & {"*", found.etag})


def _require_match(header: str | None, found: StoredObject | None) -> None:
    if header and not _matches(header, found):
        raise _precondition_failed()


def _precondition_failed() -> ServiceError:
    return ServiceError("PreconditionFailed", "A condition of the request does not hold.", 412)
