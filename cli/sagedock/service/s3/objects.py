"""S3's operations on whole objects."""

from contextlib import ExitStack
from email.utils import formatdate
from functools import partial
from xml.etree.ElementTree import Element

from aiohttp import web

from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules, xml
from sagedock.service.s3 import checksums, conditions, metadata
from sagedock.service.s3.call import (
    MOST_LISTED,
    MOST_PARTS,
    Download,
    S3Answer,
    S3Call,
    etag_field,
)
from sagedock.service.state.objects import StoredObject

_RANGES = {"Accept-Ranges": "bytes"}
# An object may be a web page, which must not act with the console's origin.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


def get_object(call: S3Call) -> S3Answer:
    with ExitStack() as held:
        found = held.enter_context(call.objects.reading(call.bucket, call.key))
        if not conditions.is_wanted(call.headers, found):
            return web.Response(status=304, headers=etag_field(found.etag))
        headers = _download_headers(call, found)
        span = call.span("range", found.size)
        if "partNumber" in call.query:
            span = _part(found, call.number("partNumber", 1, MOST_PARTS, default=1))
            headers |= {"x-amz-mp-parts-count": str(len(found.blobs))} if found.has_parts else {}
        if span:
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{found.size}"
        elif span is None and call.headers.get(checksums.MODE) == "ENABLED":
            headers |= _checksum_headers(checksums.in_headers(found.headers))
        response = web.StreamResponse(status=206 if span else 200, headers=headers)
        response.content_length = found.size if span is None else len(span)
        wanted = range(0) if call.method == "HEAD" else span
        return Download(response, call.objects.chunks(found, wanted), held.pop_all())


def get_object_attributes(call: S3Call) -> S3Answer:
    with call.objects.reading(call.bucket, call.key) as found:
        sums = checksums.in_headers(found.headers)
    fields = {
        "ETag": found.etag,
        "Checksum": _checksum_fields(sums) if sums else None,
        "ObjectParts": {"PartsCount": len(found.blobs)} if found.has_parts else None,
        "StorageClass": "STANDARD",
        "ObjectSize": found.size,
    }
    asked = call.headers.get("x-amz-object-attributes", "").replace(",", " ").split()
    chosen = {name: value for name, value in fields.items() if name in asked}
    return xml.response("GetObjectAttributesResponse", chosen, headers=_last_modified(found))


def put_object(call: S3Call) -> S3Answer:
    headers = metadata.with_tags(metadata.given(call.headers), metadata.tags_in(call.headers))
    call.objects.region_of(call.bucket)
    payload = call.payload
    blob = call.objects.write(payload.chunks(*payload.algorithms or [checksums.DEFAULT]))
    headers |= checksums.as_headers(payload.checksums)
    call.objects.put(call.bucket, call.key, blob, headers, call.require_writable)
    return web.Response(headers=etag_field(blob.etag) | _checksum_headers(payload.checksums))


def copy_object(call: S3Call) -> S3Answer:
    def replaces(what: str) -> bool:
        return call.headers.get(f"x-amz-{what}-directive") == "REPLACE"

    call.objects.region_of(call.bucket)
    with call.reading_source() as source:
        is_same = call.source == (call.bucket, call.key)
        rules.check("s3 copy", {"is_same": is_same, "size": source.size, "headers": call.headers})
        tags = metadata.tags_in(call.headers if replaces("tagging") else source.headers)
        kept = metadata.served(source.headers)
        headers = metadata.given(call.headers) if replaces("metadata") else kept
        headers = metadata.with_tags(headers, tags)
        inherited = next(iter(checksums.in_headers(source.headers)), checksums.DEFAULT)
        algorithm = checksums.algorithm_named(call.headers.get(checksums.ALGORITHM, inherited))
        digests = checksums.Digests([algorithm])
        blob = call.objects.write(digests.passing(call.objects.chunks(source)))
    sums = {algorithm: digests[algorithm]}
    headers |= checksums.as_headers(sums)
    stored = call.objects.put(call.bucket, call.key, blob, headers, call.require_writable)
    fields = {"LastModified": xml.timestamp(stored.modified), **_checksum_fields(sums)}
    return xml.response("CopyObjectResult", fields | etag_field(blob.etag))


def delete_object(call: S3Call) -> S3Answer:
    condition = partial(conditions.require_match, call.headers.get("if-match"))
    if error := call.objects.delete(call.bucket, [(call.key, condition)])[0]:
        raise error
    return web.Response(status=204)


def delete_objects(call: S3Call) -> S3Answer:
    document = call.payload.document()
    listed = document.findall("{*}Object")
    keys = [each.findtext("{*}Key", "") for each in listed]
    if not 1 <= len(keys) <= MOST_LISTED or not all(keys):
        raise ServiceError("MalformedXML", f"Name 1 to {MOST_LISTED} objects, each by its Key.")
    wanted = [(key, partial(_require_named, each)) for key, each in zip(keys, listed, strict=True)]
    errors = call.objects.delete(call.bucket, wanted)
    outcomes: dict[str, list[object]] = {"Deleted": [], "Error": []}
    for key, each, error in zip(keys, listed, errors, strict=True):
        named = {"Key": key, "VersionId": each.findtext("{*}VersionId")}
        if error:
            outcomes["Error"].append(named | {"Code": error.code, "Message": str(error)})
        elif document.findtext("{*}Quiet") != "true":
            outcomes["Deleted"].append(named)
    return xml.response("DeleteResult", outcomes)


def get_object_tagging(call: S3Call) -> S3Answer:
    with call.objects.reading(call.bucket, call.key) as found:
        tags = [{"Key": key, "Value": value} for key, value in metadata.tags_in(found.headers)]
    return xml.response("Tagging", {"TagSet": {"Tag": tags}})


def put_object_tagging(call: S3Call) -> S3Answer:
    listed = call.payload.document().iterfind("{*}TagSet/{*}Tag")
    tags = [(each.findtext("{*}Key", ""), each.findtext("{*}Value", "")) for each in listed]
    call.objects.change_headers(call.bucket, call.key, partial(metadata.with_tags, tags=tags))
    return web.Response()


def delete_object_tagging(call: S3Call) -> S3Answer:
    call.objects.change_headers(call.bucket, call.key, partial(metadata.with_tags, tags=[]))
    return web.Response(status=204)


def _require_named(entry: Element, present: StoredObject | None) -> None:
    """Raise unless the object is the one that this entry of a request to delete describes."""
    if entry.findtext("{*}Size") or entry.findtext("{*}LastModifiedTime"):
        message = "Only directory buckets take Size and LastModifiedTime. Give an ETag."
        raise ServiceError("NotImplemented", message, 501)
    conditions.require_version(entry.findtext("{*}VersionId"), "NoSuchVersion")
    conditions.require_match(entry.findtext("{*}ETag"), present)


def _download_headers(call: S3Call, found: StoredObject) -> dict[str, str]:
    overrides = {
        name.removeprefix("response-"): "".join(filter(str.isprintable, value))
        for name, value in call.query.items()
        if name.startswith("response-")
    }
    headers = {"content-type": "binary/octet-stream"} | metadata.served(found.headers | overrides)
    if tags := metadata.tags_in(found.headers):
        headers["x-amz-tagging-count"] = str(len(tags))
    return headers | _INERT | etag_field(found.etag) | _last_modified(found) | _RANGES


def _part(found: StoredObject, number: int) -> range:
    if number > len(found.blobs):
        message = f"The object's last part is number {len(found.blobs)}."
        raise ServiceError("InvalidPartNumber", message, 416)
    start = sum(blob.size for blob in found.blobs[: number - 1])
    return range(start, start + found.blobs[number - 1].size)


def _last_modified(found: StoredObject) -> dict[str, str]:
    return {"Last-Modified": formatdate(int(found.modified), usegmt=True)}


def _checksum_headers(sums: dict[str, str]) -> dict[str, str]:
    kind = checksums.type_of(sums)
    return checksums.as_headers(sums) | ({checksums.TYPE: kind} if kind else {})


def _checksum_fields(sums: dict[str, str]) -> dict[str, object]:
    return {**checksums.as_fields(sums), "ChecksumType": checksums.type_of(sums)}
