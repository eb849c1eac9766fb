"""S3's operations on multipart uploads."""

import re
from collections.abc import Mapping
from functools import partial
from xml.etree.ElementTree import Element

from aiohttp import web

from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules, xml
from sagedock.service.s3 import checksums, metadata
from sagedock.service.s3.call import MOST_PARTS, S3Answer, S3Call, etag_field
from sagedock.service.s3.checksums import ALGORITHM, TYPE
from sagedock.service.state.objects import UploadPart


def create_multipart_upload(call: S3Call) -> S3Answer:
    headers = metadata.with_tags(metadata.given(call.headers), metadata.tags_in(call.headers))
    chosen = {}
    if name := call.headers.get(ALGORITHM):
        algorithm = checksums.algorithm_named(name)
        usual = "FULL_OBJECT" if algorithm == checksums.DEFAULT else "COMPOSITE"
        chosen = {ALGORITHM: algorithm.upper(), TYPE: call.headers.get(TYPE, usual)}
        rules.check("s3 upload", {"algorithm": chosen[ALGORITHM], "type": chosen[TYPE]})
    upload = call.objects.start_upload(call.bucket, call.key, headers | chosen)
    fields = {"Bucket": call.bucket, "Key": call.key, "UploadId": upload}
    return xml.response("InitiateMultipartUploadResult", fields, headers=chosen)


def upload_part(call: S3Call) -> S3Answer:
    number, payload = call.number("partNumber", 1, MOST_PARTS, default=1), call.payload
    headers = call.objects.upload_headers(*_upload(call))
    given = [name.upper() for name in payload.algorithms]
    rules.check("s3 part", {"algorithm": headers.get(ALGORITHM), "given": given})
    blob = call.objects.write(payload.chunks(_algorithm(headers)))
    call.objects.put_part(*_upload(call), number, UploadPart(blob, payload.checksums))
    echoed = {name: payload.checksums[name] for name in payload.algorithms}
    return web.Response(headers=etag_field(blob.etag) | checksums.as_headers(echoed))


def upload_part_copy(call: S3Call) -> S3Answer:
    number = call.number("partNumber", 1, MOST_PARTS, default=1)
    headers = call.objects.upload_headers(*_upload(call))
    digests = checksums.Digests([algorithm := _algorithm(headers)])
    with call.reading_source() as source:
        span = _source_span(call, source.size)
        blob = call.objects.write(digests.passing(call.objects.chunks(source, span)))
    call.objects.put_part(
        *_upload(call), number, part := UploadPart(blob, {algorithm: digests[algorithm]})
    )
    return xml.response("CopyPartResult", _part_fields(headers, part))


def complete_multipart_upload(call: S3Call) -> S3Answer:
    listed = call.payload.document().findall("{*}Part")
    try:
        chosen = [
            (int(each.findtext("{*}PartNumber", "")), each.findtext("{*}ETag", "").strip('"'))
            for each in listed
        ]
    except ValueError:
        raise ServiceError("MalformedXML", "Each part needs a PartNumber.") from None
    finish = partial(_object_headers, call, listed)
    stored = call.objects.complete_upload(*_upload(call), chosen, finish, call.require_writable)
    sums = checksums.in_headers(stored.headers)
    fields = {"Bucket": call.bucket, "Key": call.key, "ChecksumType": checksums.type_of(sums)}
    fields |= etag_field(stored.etag) | checksums.as_fields(sums)
    return xml.response("CompleteMultipartUploadResult", fields)


def abort_multipart_upload(call: S3Call) -> S3Answer:
    call.objects.abort_upload(*_upload(call))
    return web.Response(status=204)


def list_parts(call: S3Call) -> S3Answer:
    headers, size = call.objects.upload_headers(*_upload(call)), call.page_size("max-parts")
    after = call.number("part-number-marker", 0, 2**31, default=0)
    parts = [each for each in call.objects.parts(call.query["uploadId"]).items() if each[0] > after]
    page = parts[:size]
    fields = {
        "Bucket": call.bucket,
        "Key": call.key,
        "UploadId": call.query["uploadId"],
        "PartNumberMarker": after,
        "NextPartNumberMarker": page[-1][0] if page else after,
        "MaxParts": size,
        "IsTruncated": 0 < size < len(parts),
        "ChecksumAlgorithm": headers.get(ALGORITHM),
        "ChecksumType": headers.get(TYPE),
        "Part": [
            {"PartNumber": number, "Size": part.blob.size, **_part_fields(headers, part)}
            for number, part in page
        ],
    }
    return xml.response("ListPartsResult", fields)


def list_multipart_uploads(call: S3Call) -> S3Answer:
    call.objects.region_of(call.bucket)
    query, size = call.query, call.page_size("max-uploads")
    marker, last = query.get("key-marker", ""), query.get("upload-id-marker")
    uploads = [
        {"UploadId": upload, "Key": key, "Initiated": xml.timestamp(started)}
        for upload, key, started in call.objects.uploads(call.bucket)
        if key.startswith(query.get("prefix", ""))
        and ((key, upload) > (marker, last) if last else key > marker)
    ]
    fields = {"Bucket": call.bucket, "MaxUploads": size, "Upload": uploads[:size]}
    if is_truncated := 0 < size < len(uploads):
        final = uploads[size - 1]
        fields |= {"NextKeyMarker": final["Key"], "NextUploadIdMarker": final["UploadId"]}
    return xml.response("ListMultipartUploadsResult", fields | {"IsTruncated": is_truncated})


def _upload(call: S3Call) -> tuple[str, str, str]:
    return call.bucket, call.key, call.query["uploadId"]


def _source_span(call: S3Call, size: int) -> range:
    """Unlike a download's, this range must have both ends, and lie within the object."""
    if (text := call.headers.get("x-amz-copy-source-range")) is None:
        return range(size)
    ends = re.fullmatch(r"bytes=([0-9]{1,20})-([0-9]{1,20})", text)
    first, last = map(int, ends.groups()) if ends else (None, None)
    rules.check("s3 source range", {"first": first, "last": last, "size": size})
    return range(first or 0, (last or 0) + 1)


def _algorithm(upload_headers: Mapping[str, str]) -> str:
    return upload_headers.get(ALGORITHM, checksums.DEFAULT).lower()


def _part_fields(upload_headers: Mapping[str, str], part: UploadPart) -> dict[str, str]:
    chosen = upload_headers.get(ALGORITHM, "").lower()
    shown = {name: value for name, value in part.checksums.items() if name == chosen}
    return etag_field(part.blob.etag) | checksums.as_fields(shown)


def _object_headers(
    call: S3Call, listed: list[Element], headers: dict[str, str], parts: list[UploadPart]
) -> dict[str, str]:
    """Check the parts against what the request says of them, and add the object's checksum."""
    expected = checksums.in_headers(call.headers)
    algorithm, kind = _algorithm(headers), headers.get(TYPE, "FULL_OBJECT")
    claims = [_claimed_checksums(each) for each in listed]
    facts = {
        "algorithm": algorithm.upper(),
        "type": kind,
        "size": str(sum(part.blob.size for part in parts)),
        "given": [name.upper() for name in expected],
        "headers": call.headers,
        "lists_checksums": all(algorithm in each for each in claims),
    }
    rules.check("s3 completion", facts)
    for claimed, part in zip(claims, parts, strict=True):
        if any(part.checksums.get(name, value) != value for name, value in claimed.items()):
            raise ServiceError("InvalidPart", "A part has another checksum than the one listed.")
    kept = {name: value for name, value in headers.items() if name not in (ALGORITHM, TYPE)}
    if not all(part.checksums for part in parts):  # stored before the home kept them
        return kept
    sums = [(part.checksums[algorithm], part.blob.size) for part in parts]
    whole = checksums.of_parts(algorithm, kind == "COMPOSITE", sums)
    if expected.get(algorithm, whole) not in (whole, whole.partition("-")[0]):
        raise checksums.mismatch(algorithm)
    return kept | checksums.as_headers({algorithm: whole})


def _claimed_checksums(part: Element) -> dict[str, str]:
    fields = {each.tag.rpartition("}")[2].lower(): each.text for each in part}
    return {
        name.removeprefix("checksum"): value
        for name, value in fields.items()
        if name.startswith("checksum") and value
    }
