"""Metrics and logs, read back as Prometheus and a log collector would read them."""

import asyncio
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sagedock_serving.front import metrics
from support import nvidia
from support.endpoints import PUPPET
from support.waiting import wait_until


def test_a_models_life_is_counted(deploy, endpoint):
    model = deploy(PUPPET)
    for expression in ("time.sleep(0.2)", "2", "os._exit(1)", "4"):
        model.evaluate(expression)
    assert model.invoke(b"x" * (2**20 + 1)).status == 413
    assert endpoint.unload(model.name).status == 200
    (model.folder / "on_load.py").write_text("1 / 0")
    assert model.load().status == 500
    counts = [model.metric("sagedock_requests_total", status=s) for s in ("200", "500", "413")]
    assert counts == [3, 1, 1]
    assert model.metric("sagedock_request_seconds_count") == 5
    assert model.metric("sagedock_request_seconds_sum") > 0.2
    assert model.metric("sagedock_request_seconds_bucket", le="0.1") < 5
    assert model.metric("sagedock_worker_restarts_total") == 1
    assert model.metric("sagedock_model_loads_total", outcome="loaded") == 1
    assert model.metric("sagedock_model_loads_total", outcome="failed") == 1


def test_a_caller_cannot_add_a_label(endpoint):
    before = endpoint.metric("sagedock_requests_total", model="", status="404") or 0
    assert endpoint.invoke([1], model="made-up").status == 404
    assert endpoint.metric("sagedock_requests_total", model="", status="404") == before + 1
    assert b"made-up" not in endpoint.request("GET", "/metrics").body


def test_only_the_latest_of_the_models_that_left_are_kept():
    kept = metrics.ServerMetrics()
    awkward = 'stays "\\\n'
    for name in (awkward, awkward, *map(str, range(metrics.MAX_GONE_MODELS + 50))):
        kept.hold(name).statuses[200] += 1
        if name != awkward:
            kept.release(name)
    kept.release(awkward)
    families = text_string_to_metric_families(asyncio.run(kept.page()).body.decode())
    names = {sample.labels["model"] for family in families for sample in family.samples}
    assert names == {"", awkward, *map(str, range(50, metrics.MAX_GONE_MODELS + 50))}


def test_every_request_has_a_line(deploy, endpoint, background):
    model = deploy(PUPPET)
    ids = [model.evaluate("1").headers["X-Request-Id"] for _ in range(200)]
    wait_until(lambda: f" ms {ids[-1]}\n" in endpoint.log(), "the last line")
    lines = [line for line in endpoint.log().splitlines() if f"{model.name}/invoke 200" in line]
    assert [line.split()[-1] for line in lines] == ids


@pytest.mark.slow
def test_json_logs_carry_the_request_id(single, tmp_path):
    files = {"code/inference.py": PUPPET, "on_load.py": "import logging, warnings"}
    gpu_image = nvidia.cuda_runtime(tmp_path) | nvidia.no_driver(tmp_path)
    with single(files, SAGEDOCK_LOG_FORMAT="JSON", **gpu_image) as endpoint:
        expression = "[logging.getLogger('mine').info('a\\nb'), warnings.warn('old'), 1 / 0]"
        request_id = endpoint.ready().evaluate(expression).headers["X-Request-Id"]
    lines = [json.loads(line) for line in endpoint.log().splitlines()]
    own, warning, failure, access = (each for each in lines if each.get("request_id") == request_id)
    assert (own["logger"], own["message"], own["model"]) == ("mine", "a\nb", "model")
    assert "UserWarning: old" in warning["message"]
    assert failure["level"] == "ERROR"
    assert failure["traceback"].endswith("ZeroDivisionError: division by zero")
    assert (access["method"], access["path"], access["status"]) == ("POST", "/invocations", 500)
    assert own["time"] <= access["time"]
    assert sum("runs on the CPU" in line["message"] for line in lines) == 1
