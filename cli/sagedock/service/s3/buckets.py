"""S3's operations on buckets, and its listings."""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from aiohttp import web

from sagedock.service.protocol import rules, xml
from sagedock.service.s3.call import MOST_LISTED, S3Answer, S3Call
from sagedock.service.state.objects import Listed

_NAME = re.compile(r"(?!.*\.\.)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_IP_ADDRESS = re.compile(r"[0-9]+(\.[0-9]+){3}")


def list_buckets(call: S3Call) -> S3Answer:
    prefix = call.query.get("prefix", "")
    buckets = [
        {"Name": name, "CreationDate": xml.timestamp(created)}
        for name, created in call.objects.buckets()
        if name.startswith(prefix) and name > call.query.get("continuation-token", "")
    ]
    size = call.number("max-buckets", 1, 10_000, default=10_000)
    token = buckets[size - 1]["Name"] if buckets[size:] else None
    fields = {"Buckets": {"Bucket": buckets[:size]}, "ContinuationToken": token}
    return xml.response("ListAllMyBucketsResult", fields)


def create_bucket(call: S3Call) -> S3Answer:
    constraint = call.payload.document().findtext("{*}LocationConstraint")
    facts = {
        "name": call.bucket,
        "is_well_formed": bool(_NAME.fullmatch(call.bucket)),
        "is_ip_address": bool(_IP_ADDRESS.fullmatch(call.bucket)),
        "constraint": "eu-west-1" if constraint == "EU" else constraint,
        "region": call.region,
    }
    rules.check("s3 bucket", facts)
    call.objects.create_bucket(call.bucket, constraint or "us-east-1")
    return web.Response(headers={"Location": f"/{call.bucket}"})


def head_bucket(call: S3Call) -> S3Answer:
    return web.Response(headers={"x-amz-bucket-region": call.objects.region_of(call.bucket)})


def get_bucket_location(call: S3Call) -> S3Answer:
    region = call.objects.region_of(call.bucket)
    return xml.response("LocationConstraint", "" if region == "us-east-1" else region)


def get_bucket_versioning(call: S3Call) -> S3Answer:
    """Answer as for a bucket that has never kept versions."""
    call.objects.region_of(call.bucket)
    return xml.response("VersioningConfiguration", "")


def delete_bucket(call: S3Call) -> S3Answer:
    call.objects.delete_bucket(call.bucket)
    return web.Response(status=204)


def list_objects(call: S3Call) -> S3Answer:
    query, is_old = call.query, "list-type" not in call.query
    encode = quote if query.get("encoding-type") == "url" else xml.escaped
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    marker, token = (
        query.get("marker" if is_old else "start-after"),
        query.get("continuation-token"),
    )
    limit = call.number("max-keys", 0, 2**31, default=MOST_LISTED)
    after = unquote(token) if token else marker or ""
    found, more = call.objects.list_keys(
        call.bucket, prefix, delimiter, after, min(limit, MOST_LISTED)
    )

    def echoed(text: str | None) -> xml.Markup | None:
        return None if text is None else xml.Markup(encode(text))

    fields = {
        "Name": call.bucket,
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


def _contents(entry: Listed, encode: Callable[[str], str]) -> xml.Markup:
    """A listed object's XML, written out since a page has a thousand."""
    return xml.Markup(
        f"<Key>{encode(entry.key)}</Key><LastModified>{xml.timestamp(entry.modified)}"
        f'</LastModified><ETag>"{entry.etag}"</ETag><Size>{entry.size}</Size>'
        "<StorageClass>STANDARD</StorageClass>"
    )
