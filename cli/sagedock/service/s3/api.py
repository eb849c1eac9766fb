"""Which of S3's operations a request asks for, on path-style addresses. They all block."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sagedock.service.account import Account
from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules
from sagedock.service.protocol.signatures import PRESIGNING
from sagedock.service.s3 import buckets, conditions, objects, uploads
from sagedock.service.s3.call import COPY_SOURCE, S3Answer, S3Call

_KNOWN_HEADERS = re.compile(
    r"x-amz-(date|content-sha256|meta-.*|(metadata|tagging)-directive|(sdk-)?checksum-.*|user-agent"
    r"|copy-source(-range|-if-.*)?|(source-)?expected-bucket-owner|mp-object-size|api-version"
    r"|decoded-content-length|trailer|te|tagging|object-attributes)"
)
_STATUSES = {"AccessDenied": 403, "NotImplemented": 501}
_LISTING = "delimiter prefix encoding-type max-keys"


class _Route(NamedTuple):
    request: str
    """The method, or COPY for a PUT that names a source, and what the address names."""
    parameters: str
    """Those that a request must have, and after a bar those that it may."""
    operation: Callable[[S3Call], S3Answer]


OPERATIONS = {
    "ListBuckets": _Route(
        "GET service", "| prefix max-buckets continuation-token", buckets.list_buckets
    ),
    "CreateBucket": _Route("PUT bucket", "", buckets.create_bucket),
    "HeadBucket": _Route("HEAD bucket", "", buckets.head_bucket),
    "DeleteBucket": _Route("DELETE bucket", "", buckets.delete_bucket),
    "GetBucketLocation": _Route("GET bucket", "location", buckets.get_bucket_location),
    "GetBucketVersioning": _Route("GET bucket", "versioning", buckets.get_bucket_versioning),
    "ListObjects": _Route("GET bucket", f"| {_LISTING} marker", buckets.list_objects),
    "ListObjectsV2": _Route(
        "GET bucket",
        f"list-type | {_LISTING} start-after continuation-token fetch-owner",
        buckets.list_objects,
    ),
    "GetObject": _Route("GET object", "| versionId partNumber", objects.get_object),
    "HeadObject": _Route("HEAD object", "| versionId partNumber", objects.get_object),
    "GetObjectAttributes": _Route(
        "GET object", "attributes | versionId", objects.get_object_attributes
    ),
    "PutObject": _Route("PUT object", "", objects.put_object),
    "CopyObject": _Route("COPY object", "", objects.copy_object),
    "DeleteObject": _Route("DELETE object", "| versionId", objects.delete_object),
    "DeleteObjects": _Route("POST bucket", "delete", objects.delete_objects),
    "GetObjectTagging": _Route("GET object", "tagging | versionId", objects.get_object_tagging),
    "PutObjectTagging": _Route("PUT object", "tagging | versionId", objects.put_object_tagging),
    "DeleteObjectTagging": _Route(
        "DELETE object", "tagging | versionId", objects.delete_object_tagging
    ),
    "CreateMultipartUpload": _Route("POST object", "uploads", uploads.create_multipart_upload),
    "UploadPart": _Route("PUT object", "uploadId partNumber", uploads.upload_part),
    "UploadPartCopy": _Route("COPY object", "uploadId partNumber", uploads.upload_part_copy),
    "CompleteMultipartUpload": _Route("POST object", "uploadId", uploads.complete_multipart_upload),
    "AbortMultipartUpload": _Route("DELETE object", "uploadId", uploads.abort_multipart_upload),
    "ListParts": _Route(
        "GET object", "uploadId | max-parts part-number-marker", uploads.list_parts
    ),
    "ListMultipartUploads": _Route(
        "GET bucket",
        "uploads | prefix max-uploads key-marker upload-id-marker",
        uploads.list_multipart_uploads,
    ),
}


def answer(account: Account, call: S3Call) -> S3Answer:
    name = _operation_of(call)
    facts = {"method": call.method, "headers": call.headers, "query": dict(call.query)}
    try:
        rules.check("s3 request", facts | {"account": account.id})
    except ServiceError as error:
        error.status = _STATUSES.get(error.code, error.status)
        raise
    conditions.require_version(call.query.get("versionId"))
    ours = (header for header in call.headers if header.startswith("x-amz-"))
    account.warn("S3", [header for header in ours if not _KNOWN_HEADERS.fullmatch(header)])
    if name not in ("CreateBucket", "HeadBucket", "DeleteBucket"):
        _provide_default_bucket(account, call)
    return OPERATIONS[name].operation(call)


def _operation_of(call: S3Call) -> str:
    level = "object" if call.key else "bucket" if call.bucket else "service"
    method = "COPY" if call.method == "PUT" and COPY_SOURCE in call.headers else call.method
    given = {name for name in call.query if not name.startswith(("response-", "x-", "content-"))}
    given -= PRESIGNING
    for name, route in OPERATIONS.items():
        if route.request == f"{method} {level}":
            required, _, optional = (each.split() for each in route.parameters.partition("|"))
            if {*required} <= given <= {*required, *optional}:
                return name
    what = f"{method} on S3's {level}" + (f" with ?{'&'.join(sorted(given))}" if given else "")
    raise ServiceError("NotImplemented", f"sagedock does not support {what[:200]}.", 501)


def _provide_default_bucket(account: Account, call: S3Call) -> None:
    """Any account that has used the SDK has this bucket. Given a prefix, the SDK expects it."""
    region = call.region or account.options.region
    if call.bucket == f"sagemaker-{region}-{account.id}":
        with suppress(ServiceError):  # it exists
            call.objects.create_bucket(call.bucket, region)
