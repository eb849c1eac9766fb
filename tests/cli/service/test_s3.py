"""The embedded S3, mostly by making the same calls on moto."""

import base64
import hashlib
import io
import os
import random
import socket
import subprocess
import zlib
from pathlib import Path

import boto3
import pytest
import requests
from botocore.exceptions import ClientError

from support.service import BUCKET, Up, refusal, unique
from support.waiting import wait_until

MIB = 2**20
KEYS = ["a", "a/", "a/b", "a//b", "a/b/c", "a-b", "a0", "b c+d", "é/ü", "x%2Fy", "q?r#s&t", "z<&>"]
# moto leaves out or makes up the rest.
COMPARED = [
    "Body",
    "Key",
    "Prefix",
    "Contents",
    "CommonPrefixes",
    "IsTruncated",
    "KeyCount",
    "Size",
    "ETag",
    "ContentLength",
    "ContentRange",
    "ContentType",
    "Metadata",
    "by",
    "Deleted",
    "LocationConstraint",
    "CopyObjectResult",
]


def outcome(client, operation, **request):
    def kept(value):
        if isinstance(value, list):
            return [kept(each) for each in value]
        if isinstance(value, dict):
            return {k: kept(v) for k, v in value.items() if k in COMPARED}
        return value.read() if hasattr(value, "read") else value

    try:
        return kept(getattr(client, operation)(**request))
    except ClientError as error:
        return error.response["Error"]["Code"], error.response["ResponseMetadata"]["HTTPStatusCode"]


@pytest.fixture
def both(idle, s3_server):
    """Makes one call on each, in a bucket of the test's own, and returns the common outcome."""
    clients, bucket = (idle.s3, boto3.client("s3", endpoint_url=s3_server)), unique("bucket")

    def call(operation, **request):
        ours, theirs = (outcome(c, operation, **{"Bucket": bucket} | request) for c in clients)
        assert ours == theirs, (operation, request)
        return ours

    call("create_bucket")
    call.clients, call.bucket = clients, bucket
    return call


def test_seeded_calls_agree_with_moto(both):
    chance = random.Random(1)
    ranges = ["bytes=0-0", "bytes=2-", "bytes=-3", "bytes=1-999", "bytes=500-"]
    seen = set()
    for _ in range(400):
        key, other = chance.sample(KEYS, 2)
        operation, request = chance.choice(
            [
                ("put_object", {"Key": key, "Body": chance.randbytes(chance.randrange(5, 40))}),
                ("put_object", {"Key": key, "Body": b"{}   ", "ContentType": "application/json"}),
                ("put_object", {"Key": key, "Body": b"fresh", "IfNoneMatch": "*"}),
                ("put_object", {"Key": key, "Body": b"notes", "Metadata": {"by": "test"}}),
                ("get_object", {"Key": key}),
                ("get_object", {"Key": key, "Range": chance.choice(ranges)}),
                ("get_object", {"Key": key, "IfMatch": '"0"'}),
                ("head_object", {"Key": key}),
                ("copy_object", {"Key": key, "CopySource": {"Bucket": both.bucket, "Key": other}}),
                ("delete_object", {"Key": key}),
                ("delete_objects", {"Delete": {"Objects": [{"Key": key}, {"Key": other}]}}),
                ("list_objects_v2", {"Prefix": key[: chance.randrange(3)], "Delimiter": "/"}),
                ("list_objects_v2", {"Prefix": "", "StartAfter": key, "MaxKeys": 3}),
            ]
        )
        result = both(operation, **request)
        seen.add(result[1] if isinstance(result, tuple) else 200)
    assert seen == {200, 404, 412, 416}


@pytest.mark.parametrize("operation", ["list_objects", "list_objects_v2"])
def test_pages_of_any_size_give_each_entry_once(both, operation):
    for key in KEYS:
        both("put_object", Key=key, Body=b"")
    for size in (1, 2, 5):
        for prefix, delimiter in (("", ""), ("", "/"), ("a/", "/"), ("a", "b")):
            pages = both.clients[0].get_paginator(operation)
            request = {"Bucket": both.bucket, "Prefix": prefix, "Delimiter": delimiter}
            ours = pages.paginate(
                **request, PaginationConfig={"PageSize": size}
            ).build_full_result()
            theirs = both.clients[1].list_objects_v2(**request)
            for group, name in (("Contents", "Key"), ("CommonPrefixes", "Prefix")):
                assert [e[name] for e in ours.get(group, [])] == [
                    e[name] for e in theirs.get(group, [])
                ]


def test_buckets_agree_with_moto(both):
    both("put_object", Key="a", Body=b"")
    assert both("delete_bucket") == ("BucketNotEmpty", 409)
    assert both("get_bucket_location") == {"LocationConstraint": None}
    both("delete_object", Key="a")
    both("delete_bucket")
    for operation in ("head_bucket", "list_objects_v2", "delete_bucket"):
        assert both(operation)[1] == 404
    assert both("put_object", Key="a", Body=b"") == ("NoSuchBucket", 404)
    region = {"CreateBucketConfiguration": {"LocationConstraint": "eu-west-1"}}
    both("create_bucket", **region)
    assert both("create_bucket", **region) == ("BucketAlreadyOwnedByYou", 409)
    assert both("create_bucket", Bucket="no")[0] == "InvalidBucketName"


def test_multipart_uploads_and_copies_agree_with_moto(both):
    content = random.Random(2).randbytes(17 * MIB)
    for client in both.clients:
        client.upload_fileobj(io.BytesIO(content), both.bucket, "large")
        client.copy({"Bucket": both.bucket, "Key": "large"}, both.bucket, "copy")
    whole = both("get_object", Key="copy")
    assert whole["Body"] == content
    assert whole["ETag"].endswith('-3"')
    across_parts = both("get_object", Key="large", Range=f"bytes={8 * MIB - 2}-{16 * MIB + 1}")
    assert across_parts["Body"] == content[8 * MIB - 2 : 16 * MIB + 2]


def test_a_multipart_upload_may_give_a_checksum_of_the_whole(idle):
    content = bytes(9 * MIB)
    whole = {"ChecksumCRC32": base64.b64encode(zlib.crc32(content).to_bytes(4)).decode()}
    idle.s3.upload_fileobj(io.BytesIO(content), BUCKET, "summed", whole)
    assert idle.get("summed") == content
    head = idle.s3.head_object(Bucket=BUCKET, Key="summed", ChecksumMode="ENABLED")
    assert (head["ChecksumCRC32"], head["ChecksumType"]) == (whole["ChecksumCRC32"], "FULL_OBJECT")
    with pytest.raises(ClientError, match="BadDigest"):
        idle.s3.upload_fileobj(io.BytesIO(content + b"more"), BUCKET, "summed", whole)
    assert idle.get("summed") == content


def test_an_upload_that_is_refused_keeps_its_parts_and_one_that_is_aborted_frees_them(idle):
    blobs = set((idle.home / "objects").iterdir())
    place = {"Bucket": BUCKET, "Key": "parts"}
    place["UploadId"] = idle.s3.create_multipart_upload(**place)["UploadId"]
    parts = [
        {"PartNumber": n, "ETag": idle.s3.upload_part(**place, PartNumber=n, Body=b"x")["ETag"]}
        for n in (1, 2)
    ]
    for listed, code in (
        (parts, "EntityTooSmall"),
        (parts[::-1], "InvalidPartOrder"),
        ([parts[0] | {"ETag": "0"}], "InvalidPart:"),
    ):
        complete = idle.s3.complete_multipart_upload
        assert code in refusal(complete, **place, MultipartUpload={"Parts": listed})
    idle.s3.abort_multipart_upload(**place)
    assert set((idle.home / "objects").iterdir()) == blobs


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_presigned_address_allows_one_thing_for_a_time(idle, version):
    client, place = (
        idle.new_client("s3", signature_version=version),
        {"Bucket": BUCKET, "Key": "p é"},
    )
    assert requests.put(client.generate_presigned_url("put_object", place), b"<script>").ok
    address = client.generate_presigned_url("get_object", place)
    answer = requests.get(address)
    assert (answer.content, answer.headers["Content-Security-Policy"]) == (b"<script>", "sandbox")
    assert requests.delete(address).status_code == 403
    assert requests.get(address.replace("/p%20", "/q%20")).status_code == 403
    assert "expired" in requests.get(client.generate_presigned_url("get_object", place, -5)).text


def test_a_damaged_or_broken_body_stores_nothing(idle):
    idle.put("kept", b"old")
    blobs = set((idle.home / "objects").iterdir())
    put = {"Bucket": BUCKET, "Key": "kept", "Body": b"new"}
    assert "BadDigest" in refusal(idle.s3.put_object, **put, ChecksumCRC32="AAAAAA==")
    assert "BadDigest" in refusal(idle.s3.put_object, **put, ContentMD5="A" * 22 + "==")
    address = idle.s3.generate_presigned_url("put_object", {"Bucket": BUCKET, "Key": "kept"})
    host, port = idle.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port))) as connection:
        head = f"PUT {address.removeprefix(idle.url)} HTTP/1.1\r\nHost: {host}\r\nContent-Length: 9"
        connection.sendall(f"{head}\r\n\r\nhalf".encode())
        wait_until(lambda: set((idle.home / "objects").iterdir()) != blobs, "the upload to begin")
    wait_until(lambda: set((idle.home / "objects").iterdir()) == blobs, "its removal")
    assert idle.get("kept") == b"old"


def test_a_reader_gets_the_object_whole_though_it_is_replaced_meanwhile(idle):
    content = os.urandom(40 * MIB)
    idle.s3.upload_fileobj(io.BytesIO(content), BUCKET, "busy")
    body = idle.s3.get_object(Bucket=BUCKET, Key="busy")["Body"]
    idle.put("busy", b"new")
    assert body.read() == content


def test_an_object_is_never_held_whole(tmp_path):
    with Up(tmp_path) as up, (tmp_path / "large").open("w+b") as file:
        file.truncate(300 * MIB)
        up.put("large", file)
        digest = hashlib.file_digest(up.s3.get_object(Bucket=BUCKET, Key="large")["Body"], "md5")
        assert digest.hexdigest() in up.s3.head_object(Bucket=BUCKET, Key="large")["ETag"]
        status = Path(f"/proc/{up.process.pid}/status").read_text()
        assert int(status.partition("VmHWM:")[2].split()[0]) < 200 * 1024


def test_no_key_becomes_a_path(idle):
    for key in ("../../outside", "/etc/outside", "a/../../../outside"):
        idle.put(key, key.encode())
        assert idle.get(key) == key.encode()
    assert not list(idle.home.parent.parent.rglob("outside"))
    assert "KeyTooLong" in refusal(idle.s3.put_object, Bucket=BUCKET, Key="k" * 1025)


def test_what_is_not_supported_is_named(idle):
    assert "?policy" in refusal(idle.s3.get_bucket_policy, Bucket=BUCKET)
    idle.s3.put_object(Bucket=BUCKET, Key="a", ServerSideEncryption="AES256")
    idle.await_log("no effect here: x-amz-server-side-encryption")


def test_the_aws_command_syncs_copies_and_lists(idle, runtime, tmp_path):
    def aws(*arguments):
        command = [runtime.bin / "aws", *arguments]
        return subprocess.check_output(command, env=os.environ | idle.variables, text=True)

    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/large").write_bytes(content := os.urandom(9 * MIB))
    # S3 keeps whole seconds, so a file of this very second would look newer than its copy.
    os.utime(tmp_path / "data/deep/large", (1e9, 1e9))
    aws("s3", "sync", tmp_path / "data", f"s3://{BUCKET}/synced")
    assert aws("s3", "sync", tmp_path / "data", f"s3://{BUCKET}/synced") == ""
    aws("s3", "mv", "--recursive", f"s3://{BUCKET}/synced", f"s3://{BUCKET}/moved")
    assert idle.get("moved/deep/large") == content
    assert idle.keys("synced") == []
    assert '"TrainingJobSummaries": []' in aws("sagemaker", "list-training-jobs")


def test_another_s3_can_hold_the_objects(tmp_path, s3_server):
    theirs, content = boto3.client("s3", endpoint_url=s3_server), os.urandom(9 * MIB)
    with Up(tmp_path, "--runner=process", f"--s3-endpoint={s3_server}") as up:
        up.s3.upload_fileobj(io.BytesIO(content), BUCKET, "relayed é")
        assert theirs.get_object(Bucket=BUCKET, Key="relayed é")["Body"].read() == content
        assert up.get("relayed é") == content
        assert up.s3.head_object(Bucket=BUCKET, Key="relayed é")["ContentLength"] == 9 * MIB
        job = up.train("import os; open(os.environ['SM_MODEL_DIR'] + '/made', 'w')")
        assert "made" in up.unpacked(
            up.settled("TrainingJob", job)["ModelArtifacts"]["S3ModelArtifacts"]
        )
        assert not list((up.home / "objects").iterdir())


def test_relayed_requests_are_signed_correctly(idle, tmp_path, monkeypatch):
    """moto checks no signature, but another service does."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, idle.variables[name])
    with Up(tmp_path, "--runner=process", f"--s3-endpoint={idle.url}") as up:
        address = up.put("signed//a/../é +", b"body")
        assert idle.get(address) == up.get(address) == b"body"
        assert up.keys("signed/") == ["/a/../é +"]
