"""An artifact for a GPU, on a CPU. A stand-in does CUDA's part; tests/gpu uses the real one."""

import json
import os
import re
import signal

import pytest

from sagedock_contract.runtime import limits
from support.files import write_tree
from support.text_network import (
    FILES,
    HANDLER,
    SAMPLES,
    SENTENCES,
    ask_all,
    ask_until,
    assert_agree,
    executed,
    executors,
)

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

# Like a CUDA graph, its replay reads and writes the tensors that it was recorded with.
STAND_IN = """
import os, sys
if "sagedock_serving.executor" in sys.orig_argv:
    import functools, torch, weakref
    from sagedock_serving.executor import cuda

    class StandIn(cuda.Gpu):
        _enter = _synchronize = lambda self: None

        def _record(self, function, inputs):
            if os.environ.get("CAPTURES_FAIL"):
                raise RuntimeError("operation not permitted when stream is capturing")
            print(f"Recording beside {len(self._captures)} others", flush=True)
            outputs, function = [each.clone() for each in function(*inputs)], weakref.ref(function)
            return lambda: list(map(torch.Tensor.copy_, outputs, function()(*inputs))), outputs

    cuda.MOST_CAPTURES = 2
    cuda.find = functools.cache(lambda number: StandIn(torch.device("cpu")))
"""


@pytest.fixture(scope="module")
def optimized(optimize):
    return optimize(FILES, SAMPLES, "--engine=pytorch")


@pytest.fixture
def on_gpu(single, tmp_path):
    path = write_tree(tmp_path / "path", {"sitecustomize.py": STAND_IN})
    variables = {"PYTHONPATH": path, "SAGEMAKER_MODEL_SERVER_WORKERS": 6, "OMP_NUM_THREADS": 1}
    return lambda files, **more: single(files, **variables | more)


def test_batches_are_replayed_from_a_bounded_cache(optimized, on_gpu, right):
    with on_gpu(optimized.files) as server:
        ask_until(server.ready(), right, joined="true", captured="true")
        # Lone calls of two lengths, and batches, make more shapes than the cache holds.
        assert_agree(map(server.invoke, SENTENCES), right)
        assert server.log().count("Recording") > 2
        assert "beside 3" not in server.log()
        assert server.evaluate("os.environ['CUDA_VISIBLE_DEVICES']").json() == ""
        assert "index out of range" in server.invoke([3, 200]).error(500)
        assert len(executors(server.log())) == 1


def test_a_failed_capture_costs_no_request_and_is_not_repeated(optimized, on_gpu, right):
    with on_gpu(optimized.files, CAPTURES_FAIL=1) as server:
        assert_agree(ask_all(server.ready()), right)
        for _ in range(3):
            ask_until(server, right, joined="true", captured="false")
        os.kill(executors(server.log())[-1], signal.SIGKILL)
        ask_until(server, right, joined="true", captured="false")
        assert server.log().count("cannot be captured") == 1


def test_capture_can_be_turned_off(optimized, on_gpu, right):
    with on_gpu(optimized.files, SAGEDOCK_CUDA_GRAPHS="false") as server:
        ask_until(server.ready(), right, joined="true")
        assert not executed(server, captured="true")


@pytest.mark.parametrize(
    ("change", "variables", "reason"),
    [
        ({}, {"SEED": 1}, "its weights are not those"),
        ({}, {"FAIL_WHEN_HIDDEN": 1}, "it does not load without a GPU"),
        ({"sagedock-optimized/0.msgpack": "damaged"}, {}, "the executor cannot run"),
    ],
)
def test_where_the_proof_fails_the_model_gets_its_gpu(optimized, on_gpu, change, variables, reason):
    with on_gpu(optimized.files | change, CUDA_VISIBLE_DEVICES="0", **variables) as server:
        assert server.ready().evaluate("os.environ['CUDA_VISIBLE_DEVICES']").json() == "0"
        assert server.log().count("served the ordinary way") == 1
        assert reason in server.log()
        assert len(server.invoke(SENTENCES[0]).json()) == 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"attributes": "of another PyTorch"}, "not as they were"), ({"tolerance": -1}, "differed")],
)
def test_a_proof_that_fails_at_its_first_call_costs_no_request(
    optimized, on_gpu, right, change, reason
):
    manifest = json.loads(optimized.files["sagedock-optimized/manifest.json"])
    manifest["modules"][0] |= change
    files = optimized.files | {"sagedock-optimized/manifest.json": json.dumps(manifest)}
    with on_gpu(files, SAGEMAKER_MODEL_SERVER_WORKERS=2) as server:
        assert_agree(ask_all(server.ready()), right)
        assert re.search(f"served the ordinary way: .*{reason}", server.log())


def test_a_request_that_needs_cuda_is_repeated_with_the_gpu(optimized, on_gpu):
    with on_gpu(optimized.files, SAGEMAKER_MODEL_SERVER_WORKERS=1) as server:
        request = "os.environ.get('CUDA_VISIBLE_DEVICES') != '' or torch.ones(1).cuda()"
        assert server.ready().evaluate(request).json() is True
        assert "its handler uses CUDA itself" in server.log()


def test_a_model_that_turns_out_to_need_its_gpu_is_sized_again(optimized, on_gpu, background):
    with on_gpu(optimized.files, SAGEMAKER_MODEL_SERVER_WORKERS="") as server:

        def workers():
            states = ("ready", "loading")
            return sum(server.metric("sagedock_workers", model="model", state=s) for s in states)

        server.ready()
        assert workers() > limits.cpu_count()
        request = "os.environ.get('CUDA_VISIBLE_DEVICES') != '' or torch.ones(1).cuda()"
        replies, pings = background(ask_all, server, [request] * 32), set()
        while not replies.done():
            pings.add(server.ping())
        assert [reply.json() for reply in replies.result()] == [True] * 32
        assert pings == {200}
        assert server.log().count("is ready") == 2
        assert workers() <= limits.cpu_count()


def test_a_model_whose_work_would_stay_on_the_cpu_is_left_alone(optimize):
    # The branch keeps the whole from being exported, and only one of its parts can be.
    own = "torch.ones(400, 400).matrix_power(4).sum() > 0 and self.head(self.words.weight).any()"
    handler = HANDLER.replace("x = self.words(ids)", f"x = self.words(ids if {own} else -ids)")
    result = optimize({"code/inference.py": handler}, SAMPLES, "--engine=pytorch")
    assert not any(module["engine"] for module in result.modules.values())
    assert any("left to the CPU" in module["reason"] for module in result.modules.values())
    assert list(result.files) == ["code/inference.py"]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bits_are_used_only_within_the_stated_tolerance(optimize, on_gpu, right, precision):
    options = ["--engine=pytorch", f"--precision={precision}"]
    loose, strict = (optimize(FILES, SAMPLES, *options, f"--tolerance={t}") for t in (0.05, 1e-6))
    assert strict.modules["model['text']"]["engine"] is None
    module = loose.modules["model['text']"]
    assert (module["precision"], module["pads"]) == (precision, True)
    assert 1e-5 < module["measurements"][0]["error"] < 0.05
    with on_gpu(loose.files) as server:
        ask_until(server.ready(), right, 0.05, joined="true")
