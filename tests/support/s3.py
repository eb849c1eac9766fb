"""A mock of S3 on loopback."""

import uuid
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def mock_bucket():
    """A bucket's `name`, a boto3 `client`, and the `variables` that point our programs at it."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client("s3", endpoint_url=address)
        name = f"bucket-{uuid.uuid4().hex[:8]}"
        client.create_bucket(Bucket=name)
        yield SimpleNamespace(name=name, client=client, variables={"S3_ENDPOINT_URL": address})
    finally:
        server.stop()
