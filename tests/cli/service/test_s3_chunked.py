"""Bodies in the aws-chunked encoding, and the checksums that come with them."""

import base64
import hashlib
import hmac
import io
import os
import random
import zlib

import boto3
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.httpchecksum import AwsChunkedWrapper
from hypothesis import given
from hypothesis import strategies as st

from sagedock.service.errors import ServiceError
from sagedock.service.protocol.signatures import ChunkSignatures, Signature
from sagedock.service.s3 import checksums, chunked
from support.fuzzing import damaged
from support.service import BUCKET, Up, refusal, unique

UNSIGNED = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
SIGNED = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
FORMS = [UNSIGNED, SIGNED, f"{SIGNED}-TRAILER"]
CONTENT = random.Random(3).randbytes(700_000)
# Of "123456789". The first three are from the catalogue of CRCs.
CHECK_VALUES = {
    "CRC32": "cbf43926",
    "CRC32C": "e3069283",
    "CRC64NVME": "ae8b14860a799888",
    **{
        name: hashlib.new(name, b"123456789").hexdigest()
        for name in ("MD5", "SHA1", "SHA256", "SHA512")
    },
}


def crc32(content):
    return base64.b64encode(zlib.crc32(content).to_bytes(4)).decode()


def decoded(pieces, length, signatures=None):
    reader, content = chunked.decode(pieces, length, signatures), b""
    try:
        while True:
            content += next(reader)
    except StopIteration as end:
        return content, end.value


def framed(content, size):
    return AwsChunkedWrapper(io.BytesIO(content), chunk_size=size).read()


def signed_chunks(content, trailer, secret, timestamp, previous):
    scope, key = f"{timestamp[:8]}/us-east-1/s3/aws4_request", f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")

    def sign(kind, *covered):
        digests = [hashlib.sha256(each).hexdigest() for each in covered]
        text = "\n".join([f"AWS4-HMAC-SHA256-{kind}", timestamp, scope, previous, *digests])
        return hmac.digest(key, text.encode(), "sha256").hex()

    for chunk in [*(content[at : at + 65536] for at in range(0, len(content), 65536)), b""]:
        previous = sign("PAYLOAD", b"", chunk)
        yield f"{len(chunk):x};chunk-signature={previous}\r\n".encode()
        yield chunk and chunk + b"\r\n"
    if trailer:
        signature = sign("TRAILER", f"{trailer}\n".encode())
        yield f"{trailer}\r\nx-amz-trailer-signature:{signature}\r\n".encode()
    yield b"\r\n"


def send(up, target, content, form, damage=lambda body: body, **headers):
    """PUT in chunks, which boto3 does only over TLS, and never signed."""
    key = Credentials(up.variables["AWS_ACCESS_KEY_ID"], up.variables["AWS_SECRET_ACCESS_KEY"])
    trailer = f"x-amz-checksum-crc32:{crc32(content)}" if form.endswith("TRAILER") else ""
    usual = {
        "x-amz-content-sha256": form,
        "content-encoding": "aws-chunked",
        "x-amz-decoded-content-length": str(len(content)),
        **({"x-amz-trailer": "x-amz-checksum-crc32"} if trailer else {}),
    }
    request = AWSRequest("PUT", f"{up.url}/{BUCKET}/{target}", usual | headers)
    SigV4Auth(key, "s3", "us-east-1").add_auth(request)
    if form == UNSIGNED:
        body = framed(content, 65536).removesuffix(b"\r\n") + f"{trailer}\r\n\r\n".encode()
    else:
        first = request.headers["X-Amz-Date"], request.headers["Authorization"][-64:]
        body = b"".join(signed_chunks(content, trailer, key.secret_key, *first))
    return requests.put(request.url, damage(body), headers=dict(request.headers))


@pytest.fixture(scope="module")
def relay(idle, tmp_path_factory):
    """A service whose S3 is `idle`, which unlike moto checks all that it is sent."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, idle.variables[name])
        up = Up(tmp_path_factory.mktemp("relay"), "--runner=process", f"--s3-endpoint={idle.url}")
    with up:
        yield up
    assert "Traceback" not in up.log()


@pytest.fixture(params=["idle", "relay"])
def service(request):
    return request.getfixturevalue(request.param)


@given(st.binary(max_size=200), st.integers(1, 70), st.integers(1, 50))
def test_what_botocore_frames_is_decoded_however_it_arrives(content, chunk_size, piece_size):
    body = framed(content, chunk_size)
    pieces = [body[at : at + piece_size] for at in range(0, len(body), piece_size)]
    assert decoded(pieces, len(content)) == (content, {})


@given(damaged(st.just(b"".join(chunked.encode([b"0\r\n" * 7], {"name": "value"})))))
def test_a_damaged_body_is_refused_or_has_the_stated_length(body):
    try:
        outcome = len(decoded([body], 21)[0])
    except ServiceError as error:
        outcome = error.code
    assert outcome in (21, "IncompleteBody")


@pytest.mark.parametrize("start", [b"", b"1\r\na\r\n0\r\n", b"ffffffff\r\n"])
def test_an_endless_line_or_chunk_is_refused_at_once(start):
    def endless():
        yield start
        while True:
            yield b"1" * 1000

    with pytest.raises(ServiceError, match="not aws-chunked"):
        decoded(endless(), 1)


def test_the_example_in_s3s_reference_has_the_right_signatures():
    first, *signatures, last = (
        "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
        b"b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
        b"1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
        b"2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        b"d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
    )
    pieces = [
        b"%x;chunk-signature=%b\r\n%b" % (size, signature, b"a" * size + b"\r\n" * bool(size))
        for size, signature in zip((65536, 1024, 0), signatures, strict=True)
    ]
    pieces.append(b"x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:%b\r\n\r\n" % last)
    key = Credentials("example", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
    chain = ChunkSignatures(Signature(None, key, first, "s3", "us-east-1", "20130524T000000Z"))
    assert decoded(pieces, 66560, chain) == (b"a" * 66560, {"x-amz-checksum-crc32c": "sOO8/Q=="})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("content", [b"", CONTENT], ids=len)
def test_an_object_and_a_part_arrive_without_their_framing(service, form, content):
    place = {"Bucket": BUCKET, "Key": unique("key")}
    assert send(service, place["Key"], content, form, **{"content-encoding": "aws-chunked,br"}).ok
    found = service.s3.get_object(**place)
    assert (found["Body"].read(), found["ContentEncoding"]) == (content, "br")
    assert found.get("ChecksumCRC32") == (None if form == SIGNED else crc32(content))

    upload = service.s3.create_multipart_upload(**place)["UploadId"]
    answer = send(service, f"{place['Key']}?partNumber=1&uploadId={upload}", content[::-1], form)
    parts = {"Parts": [{"PartNumber": 1, "ETag": answer.headers["ETag"]}]}
    service.s3.complete_multipart_upload(**place, UploadId=upload, MultipartUpload=parts)
    assert service.get(place["Key"]) == content[::-1]


def flipped(at):
    return lambda body: body[:at] + (b"1" if body[at] == ord("0") else b"0") + body[at:][1:]


@pytest.mark.parametrize(
    ("form", "content", "damage", "code"),
    [
        (UNSIGNED, CONTENT, flipped(600_000), "BadDigest"),
        (UNSIGNED, CONTENT, lambda body: body[:600_000], "IncompleteBody"),
        (UNSIGNED, CONTENT, lambda body: body.rpartition(b"x-amz")[0], "MalformedTrailerError"),
        (SIGNED, CONTENT, flipped(600_000), "SignatureDoesNotMatch"),
        (SIGNED, CONTENT, flipped(-10), "SignatureDoesNotMatch"),
        (SIGNED, b"", flipped(-10), "SignatureDoesNotMatch"),
        (FORMS[2], CONTENT, flipped(-10), "SignatureDoesNotMatch"),
        ("STREAMING-AWS4-ECDSA-P256-SHA256-PAYLOAD", b"new", bytes, "NotImplemented"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_body_leaves_the_old_object(service, form, content, damage, code):
    service.put("kept", b"old")
    assert f"<Code>{code}<" in send(service, "kept", content, form, damage).text
    assert service.get("kept") == b"old"


@pytest.mark.parametrize(
    ("length", "code"),
    [
        ("", "MissingContentLength"),
        ("2", "Incomplete"),
        ("4", "Incomplete"),
        ("9" * 10, "TooLarge"),
    ],
)
def test_the_stated_length_must_be_true_and_within_the_limit(idle, length, code):
    assert code in send(idle, "a", b"abc", UNSIGNED, **{chunked.DECODED_LENGTH: length}).text


def test_another_s3_understands_the_relayed_chunks(tmp_path, s3_server):
    theirs = boto3.client("s3", endpoint_url=s3_server)
    with Up(tmp_path, "--runner=process", f"--s3-endpoint={s3_server}") as up:
        for form in FORMS:
            assert send(up, form, CONTENT, form).ok
            assert theirs.get_object(Bucket=BUCKET, Key=form)["Body"].read() == CONTENT


@pytest.mark.parametrize("algorithm", CHECK_VALUES)
def test_a_checksum_is_checked_kept_and_copied(idle, algorithm):
    field, place = f"Checksum{algorithm}", {"Bucket": BUCKET, "Key": algorithm}
    given = {field: base64.b64encode(bytes.fromhex(CHECK_VALUES[algorithm])).decode()}
    assert idle.s3.put_object(**place, Body=b"123456789", **given)[field] == given[field]
    assert "BadDigest" in refusal(idle.s3.put_object, **place, Body=b"123456780", **given)
    assert idle.s3.head_object(**place, ChecksumMode="ENABLED")[field] == given[field]
    assert field not in idle.s3.head_object(**place)
    assert idle.s3.get_object(**place, Range="bytes=1-2")["Body"].read() == b"23"
    copied = idle.s3.copy_object(Bucket=BUCKET, Key="copy", CopySource=place)
    assert copied["CopyObjectResult"][field] == given[field]


def test_a_checksum_that_cannot_be_checked_is_refused(idle):
    put = {"Bucket": BUCKET, "Key": "a", "ChecksumXXHASH64": "A" * 11 + "="}
    assert "cannot compute the checksum 'xxhash64'" in refusal(idle.s3.put_object, **put)


@given(st.sampled_from(["crc32", "crc32c", "crc64nvme"]), st.lists(st.binary(max_size=40)))
def test_the_crcs_of_parts_combine_to_that_of_the_whole(algorithm, parts):
    def checksum(chunks):
        digests = checksums.Digests([algorithm])
        assert list(digests.passing(chunks)) == chunks
        return digests[algorithm]

    sums = [(checksum([part]), len(part)) for part in parts]
    assert checksums.of_parts(algorithm, False, sums) == checksum([b"".join(parts)])


def test_an_object_of_parts_has_a_checksum_of_theirs(idle):
    content, place = os.urandom(9 * 2**20), {"Bucket": BUCKET, "Key": "composite"}
    idle.s3.upload_fileobj(io.BytesIO(content), *place.values(), {"ChecksumAlgorithm": "SHA256"})
    parts = [content[: 8 * 2**20], content[8 * 2**20 :]]
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()
    asked = ["Checksum", "ObjectParts", "ObjectSize"]
    found = idle.s3.get_object_attributes(**place, ObjectAttributes=asked)
    assert found["Checksum"] == {
        "ChecksumSHA256": base64.b64encode(digest).decode() + "-2",
        "ChecksumType": "COMPOSITE",
    }
    assert (found["ObjectParts"], found["ObjectSize"]) == ({"TotalPartsCount": 2}, len(content))
    assert "ETag" not in found
    second = idle.s3.get_object(**place, PartNumber=2)
    assert (second["Body"].read(), second["PartsCount"]) == (parts[1], 2)
    assert "InvalidPartNumber" in refusal(idle.s3.get_object, **place, PartNumber=3)
