"""`sagedock optimize` wrote optimized.tar.gz in 0.2.0, and optimized-format-2.tar.gz in 0.3.0."""

from pathlib import Path

import pytest

from sagedock import Endpoint
from sagedock.containers import client

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "is_in_executor"), [("optimized.tar.gz", False), ("optimized-format-2.tar.gz", True)]
)
def test_it_serves_on_its_engine(runtime, name, is_in_executor):
    artifact = Path(__file__).with_name(name)
    one_worker = {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    with Endpoint(artifact, runner="process", environment=one_worker) as endpoint:
        for _ in range(10):  # PyTorch answers the first few, to check the engine
            assert endpoint.invoke("[[1, 2]]").json() == [[3 * at for at in range(300)]]
        metrics = client.request("GET", f"{endpoint.url}/metrics").body
    assert b'engine="onnxruntime"' in metrics
    assert (b"sagedock_executor_calls_total{" in metrics) == is_in_executor
