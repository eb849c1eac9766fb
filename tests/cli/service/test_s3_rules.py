"""What S3 refuses, and its conditions, tags and listings of uploads."""

from functools import partial

import pytest
import requests

from support.service import BUCKET, refusal, unique

PAST, FUTURE = "2001-01-01", "2101-01-01"
OLD = {"Bucket": BUCKET, "Key": "old"}
ETAG = '"149603e6c03516362a8da23f624db945"'
COPY = {"Key": "copy", "CopySource": OLD}
STRANGER = "111122223333"


def located(region):
    return {"CreateBucketConfiguration": {"LocationConstraint": region}}


def tag_set(*keys):
    return {"Tagging": {"TagSet": [{"Key": key, "Value": "v"} for key in keys]}}


@pytest.fixture
def s3(idle):
    assert idle.s3.put_object(**OLD, Body=b"old")["ETag"] == ETAG
    return idle.s3


@pytest.mark.parametrize(
    ("operation", "more", "code"),
    [
        ("delete_object", {"IfMatch": '"0"'}, "PreconditionFailed"),
        ("delete_object", {"IfMatch": "*", "Key": "absent"}, "NoSuchKey"),
        ("delete_object", {"IfMatchSize": 7}, "NotImplemented"),
        ("delete_object", {"VersionId": "v1"}, "InvalidArgument"),
        ("delete_object", {"ExpectedBucketOwner": STRANGER}, "AccessDenied"),
        ("get_object", {"VersionId": "v1"}, "InvalidArgument"),
        ("get_object", {"IfUnmodifiedSince": PAST}, "PreconditionFailed"),
        ("get_object", {"IfModifiedSince": FUTURE}, "304"),
        ("get_object", {"IfNoneMatch": ETAG, "IfModifiedSince": PAST}, "304"),
        ("get_object", {"PartNumber": 1, "Range": "bytes=0-1"}, "InvalidRequest"),
        ("put_object", {"IfMatch": '"0"'}, "PreconditionFailed"),
        ("put_object", {"IfMatch": ETAG, "Key": "absent"}, "NoSuchKey"),
        ("put_object", {"IfNoneMatch": '"0"'}, "NotImplemented"),
        ("put_object", {"WriteOffsetBytes": 3}, "NotImplemented"),
        ("put_object", {"ObjectLockLegalHoldStatus": "ON"}, "NotImplemented"),
        ("put_object", {"StorageClass": "GLACIER"}, "NotImplemented"),
        ("put_object", {"Metadata": {"k": "v" * 2048}}, "MetadataTooLarge"),
        ("put_object", {"Tagging": "a=1&a=2"}, "InvalidTag"),
        ("put_object_tagging", tag_set(*"abcdefghijk"), "BadRequest"),
        ("put_object_tagging", tag_set("k" * 129), "InvalidTag"),
        ("put_object_tagging", tag_set("k") | {"Key": "absent"}, "NoSuchKey"),
        ("copy_object", {"CopySource": OLD}, "InvalidRequest"),
        ("copy_object", COPY | {"CopySource": OLD | {"VersionId": "v1"}}, "InvalidArgument"),
        ("copy_object", COPY | {"CopySourceIfNoneMatch": ETAG}, "PreconditionFailed"),
        ("copy_object", COPY | {"CopySourceIfModifiedSince": FUTURE}, "PreconditionFailed"),
        ("copy_object", COPY | {"CopySourceIfUnmodifiedSince": PAST}, "PreconditionFailed"),
        ("copy_object", COPY | {"ExpectedSourceBucketOwner": STRANGER}, "AccessDenied"),
        ("copy_object", COPY | {"MetadataDirective": "replace"}, "InvalidArgument"),
        ("copy_object", COPY | {"TaggingDirective": "replace"}, "InvalidArgument"),
        (
            "create_multipart_upload",
            {"ChecksumAlgorithm": "SHA1", "ChecksumType": "FULL_OBJECT"},
            "InvalidRequest",
        ),
    ],
)
def test_a_refused_request_changes_nothing(idle, s3, operation, more, code):
    assert refusal(getattr(s3, operation), **OLD | more).startswith(f"{code}:")
    assert idle.get("old") == b"old"
    assert not {"copy", "absent"} & set(idle.keys(""))


def test_conditions_that_hold_let_the_request_through(idle, s3):
    account = idle.client("sts").get_caller_identity()["Account"]
    for more in (
        {"IfMatch": ETAG, "IfUnmodifiedSince": PAST},
        {"IfNoneMatch": '"0"', "IfModifiedSince": FUTURE},
        {"VersionId": "null", "ExpectedBucketOwner": account},
    ):
        assert s3.get_object(**OLD, **more)["Body"].read() == b"old"
    s3.copy_object(**OLD, CopySource=OLD, MetadataDirective="REPLACE", Metadata={"k": "v" * 2047})
    assert s3.head_object(**OLD)["Metadata"] == {"k": "v" * 2047}
    s3.delete_object(**OLD, IfMatch=ETAG)
    assert idle.keys("old") == []
    assert "Status" not in s3.get_bucket_versioning(Bucket=BUCKET)


def test_of_many_objects_only_those_are_deleted_that_are_as_described(idle):
    entries = [
        {"ETag": ETAG},
        {"VersionId": "null"},
        {"ETag": "0"},
        {"VersionId": "v"},
        {"Size": 1},
    ]
    for number, entry in enumerate(entries):
        idle.put(entry.setdefault("Key", f"many/{number}"), b"old")
    answer = idle.s3.delete_objects(Bucket=BUCKET, Delete={"Objects": entries})
    assert [each["Key"] for each in answer["Deleted"]] == ["many/0", "many/1"]
    codes = [each["Code"] for each in answer["Errors"]]
    assert codes == ["PreconditionFailed", "NoSuchVersion", "NotImplemented"]
    assert idle.keys("many/") == ["2", "3", "4"]


@pytest.mark.parametrize(
    ("region", "more", "code"),
    [
        ("us-east-1", located("us-east-1"), "InvalidLocationConstraint"),
        ("us-west-2", {}, "IllegalLocationConstraintException: The unspecified"),
        ("us-west-2", located("eu-west-1"), "IllegalLocationConstraintException"),
        ("us-east-1", {"Bucket": "192.168.5.4"}, "InvalidBucketName"),
        ("us-east-1", {"Bucket": "xn--name"}, "InvalidBucketName"),
        ("us-east-1", {"Bucket": "two..dots"}, "InvalidBucketName"),
        ("us-east-1", {"ObjectLockEnabledForBucket": True}, "NotImplemented"),
    ],
)
def test_a_bucket_needs_a_valid_name_and_its_clients_region(idle, region, more, code):
    client = idle.client("s3", region_name=region)
    assert refusal(client.create_bucket, **{"Bucket": "refused"} | more).startswith(code)


def test_a_bucket_is_in_the_region_that_was_named(idle):
    client = idle.client("s3", region_name="us-west-2")
    client.create_bucket(Bucket="west", **located("us-west-2"))
    assert client.head_bucket(Bucket="west")["BucketRegion"] == "us-west-2"


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_the_sdks_default_bucket_is_there_when_it_is_first_used(idle, region):
    name = f"sagemaker-{region}-{idle.client('sts').get_caller_identity()['Account']}"
    client = idle.client("s3", region_name=region)
    assert client.list_objects_v2(Bucket=name, Prefix="team")["KeyCount"] == 0
    assert name in [each["Name"] for each in idle.s3.list_buckets()["Buckets"]]
    assert "NoSuchBucket" in refusal(idle.s3.list_objects_v2, Bucket=f"{name}0")


@pytest.mark.usefixtures("s3")
def test_an_address_is_signed_for_a_week_at_most(idle):
    sign = idle.new_client("s3", signature_version="s3v4").generate_presigned_url
    assert requests.get(sign("get_object", OLD, 604800)).content == b"old"
    assert "less than a week" in requests.get(sign("get_object", OLD, 604801)).text


def test_tags_are_kept_copied_replaced_and_deleted(idle, s3):
    def tags(key):
        listed = s3.get_object_tagging(Bucket=BUCKET, Key=key)["TagSet"]
        return {each["Key"]: each["Value"] for each in listed}

    place = {"Bucket": BUCKET, "Key": "tagged"}
    s3.put_object(**place, Body=b"body", Tagging="team=a%20b&empty=")
    s3.copy_object(Bucket=BUCKET, Key="same", CopySource=place, MetadataDirective="REPLACE")
    s3.copy_object(Bucket=BUCKET, Key="other", CopySource=place, TaggingDirective="REPLACE")
    assert tags("tagged") == tags("same") == {"team": "a b", "empty": ""}
    assert tags("other") == {}
    s3.put_object_tagging(**place, **tag_set("é=+"))
    assert (tags("tagged"), s3.get_object(**place)["TagCount"]) == ({"é=+": "v"}, 1)
    s3.delete_object_tagging(**place)
    assert (tags("tagged"), idle.get("tagged")) == ({}, b"body")


def test_uploads_and_their_parts_are_listed_in_pages(s3):
    def listed(operation, group, **request):
        paginate = s3.get_paginator(operation).paginate
        first, second = paginate(**request, PaginationConfig={"PageSize": 2})
        return first[group] + second[group]

    s3.create_bucket(Bucket=(bucket := unique("bucket")))
    ids = [s3.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"] for key in "bbab"]
    uploads = listed("list_multipart_uploads", "Uploads", Bucket=bucket)
    assert [each["UploadId"] for each in uploads] == [ids[2], ids[0], ids[1], ids[3]]
    place = {"Bucket": bucket, "Key": "a", "UploadId": ids[2]}
    for number in (7, 2, 4):
        s3.upload_part(**place, PartNumber=number, Body=bytes(number))
    parts = listed("list_parts", "Parts", **place)
    assert [(each["PartNumber"], each["Size"]) for each in parts] == [(2, 2), (4, 4), (7, 7)]


def test_a_part_is_copied_only_from_a_range_that_the_source_has(idle, s3):
    place = {"Bucket": BUCKET, "Key": "ranged"}
    place["UploadId"] = s3.create_multipart_upload(**place)["UploadId"]
    copy = partial(s3.upload_part_copy, **place, PartNumber=1, CopySource=OLD)
    for wrong in ("bytes=0-3", "bytes=2-1", "bytes=1-", "bytes=-1", "0-1"):
        assert refusal(copy, CopySourceRange=wrong).startswith("InvalidArgument")
    part = {"PartNumber": 1, "ETag": copy(CopySourceRange="bytes=0-1")["CopyPartResult"]["ETag"]}
    s3.complete_multipart_upload(**place, MultipartUpload={"Parts": [part]})
    assert idle.get("ranged") == b"ol"


def test_an_upload_is_completed_only_with_the_checksums_that_it_began_with(idle, s3):
    def listing(**more):
        return place | {"MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": ETAG, **more}]}}

    place, complete = {"Bucket": BUCKET, "Key": "summed"}, s3.complete_multipart_upload
    place["UploadId"] = s3.create_multipart_upload(**place, ChecksumAlgorithm="SHA1")["UploadId"]
    assert "began with SHA1" in refusal(s3.upload_part, **place, PartNumber=1, Body=b"old")
    copied = s3.upload_part_copy(**place, PartNumber=1, CopySource=OLD)["CopyPartResult"]
    right = listing(ChecksumSHA1=copied["ChecksumSHA1"])
    assert "for each part" in refusal(complete, **listing())
    assert "InvalidPart" in refusal(complete, **listing(ChecksumSHA1="AAAA"))
    assert "BadDigest" in refusal(complete, **right, ChecksumCRC32="AAAAAA==")
    assert "MpuObjectSize" in refusal(complete, **right, MpuObjectSize=4)
    assert complete(**right, MpuObjectSize=3)["ChecksumSHA1"].endswith("-1")
    assert idle.get("summed") == b"old"
