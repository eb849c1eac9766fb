"""Artifacts and stores at s3:// addresses."""

import pytest

from sagedock import Endpoint
from sagedock.platform.artifacts import identify
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.hosting import plain_server, runtime_client, saying, write_archive

HELLO = "def answer(request, body): request.reply(b'hello')"


def put(bucket, key, body):
    bucket.put_object(Key=key, Body=body)


def test_an_archive_a_job_and_an_unpacked_model_are_served(runtime, bucket, tmp_path):
    archive = write_archive(tmp_path / "model.tar.gz", {"answer.py": HELLO})
    put(bucket, "job/model.tar.gz", archive.read_bytes())
    put(bucket, "job/job.json", "{}")
    put(bucket, "unpacked/answer.py", HELLO)
    environment = plain_server(tmp_path / "bin")
    for key in ("job/model.tar.gz", "job", "unpacked/"):
        address = f"s3://{bucket.name}/{key}"
        with Endpoint(address, runner="process", environment=environment) as endpoint:
            assert endpoint.invoke("1").body == b"hello"


@pytest.mark.slow
def test_a_prefix_is_a_store_that_ends_at_its_slash(runtime, bucket, tmp_path):
    def store(key, word):
        put(bucket, key, write_archive(tmp_path / "m.tar.gz", saying(word)).read_bytes())

    store("models/team/a.tar.gz", "first")
    store("models-private/a.tar.gz", "private")
    store("models/job/output.tar.gz", "output")
    put(bucket, "models/job/job.json", "{}")
    with Endpoint(f"s3://{bucket.name}/models", runner="process") as endpoint:
        assert endpoint.invoke("1", model="team/a.tar.gz").body == b"first"
        assert endpoint.invoke("1", model="later.tar.gz").status == 400
        store("models/later.tar.gz", "later")
        assert endpoint.invoke("1", model="later.tar.gz").body == b"later"
        for name in ("-private/a.tar.gz", "../models-private/a.tar.gz", "job/output.tar.gz"):
            assert endpoint.invoke("1", model=name).status == 400

        bucket.objects.delete()
        bucket.delete()
        aws = runtime_client(endpoint.url)
        with pytest.raises(aws.exceptions.InternalDependencyException, match="NoSuchBucket"):
            aws.invoke_endpoint(EndpointName="any", TargetModel="b.tar.gz", Body="1")


def test_a_listing_goes_past_its_first_page(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for name in ("a.txt", "b.txt", "c.txt", "d.txt", "last.tar.gz"):
        put(bucket, f"models/{name}", "")
    assert bucket.meta.client.list_objects_v2(Bucket=bucket.name)["IsTruncated"]
    assert identify(f"s3://{bucket.name}/models/", users_storage()).models == ["last.tar.gz"]


def test_a_wrong_address_is_explained(bucket):
    with pytest.raises(UserError, match="There is nothing in"):
        identify(f"s3://{bucket.name}/typo", users_storage())
    with pytest.raises(UserError, match="NoSuchBucket"):
        identify("s3://no-such-bucket/models", users_storage())
    with pytest.raises(UserError, match="Only local files can be watched"):
        Endpoint(f"s3://{bucket.name}/models", reload=True)
