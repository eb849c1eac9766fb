"""optimized.tar.gz is what `sagedock optimize` of release 0.2.0 wrote."""

from pathlib import Path

import pytest

from sagedock import Endpoint
from sagedock.containers import client

pytestmark = pytest.mark.slow


def test_it_serves_on_its_engine(runtime):
    artifact = Path(__file__).with_name("optimized.tar.gz")
    one_worker = {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    with Endpoint(artifact, runner="process", environment=one_worker) as endpoint:
        for _ in range(10):  # PyTorch answers the first few, to check the engine
            assert endpoint.invoke("[[1, 2]]").json() == [[3 * at for at in range(300)]]
        assert b'engine="onnxruntime"' in client.request("GET", f"{endpoint.url}/metrics").body
