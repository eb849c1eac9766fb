"""The command. tests/serving/optimization has what it proves, and what `serve` does with that."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import sagedock as api
from sagedock_contract import archives
from support.command import sagedock
from support.endpoints import ContainerEndpoint
from support.files import write_tree

# Each output is the sum of the inputs, times its own position.
HANDLER = """
import torch

def model_fn(model_dir):
    network = torch.nn.Sequential(torch.nn.Linear(2, 300, bias=False), torch.nn.ReLU())
    network[0].weight.data = torch.arange(300.0)[:, None].repeat(1, 2)
    return network.eval()
"""
MODEL = {"code/inference.py": HANDLER}


@pytest.mark.slow
def test_an_image_optimizes_and_then_serves_batches(tmp_path, pytorch_inference_image):
    write_tree(tmp_path, {"model/code/inference.py": HANDLER, "row.csv": "\ufeff1,2\r\n"})
    options = ["--sample=row.csv", "--engine=onnxruntime", "--output=fast.tar.gz"]
    done = sagedock("optimize", "model", *options, cwd=tmp_path)
    assert re.search(r"onnxruntime .* ms .*x  error \S+  kept", done.stdout), done.stderr

    archives.unpack(tmp_path / "fast.tar.gz", tmp_path / "fast")
    env = {"SAGEMAKER_TS_BATCH_SIZE": 4, "SAGEMAKER_MODEL_SERVER_WORKERS": 1}
    with (
        ContainerEndpoint(pytorch_inference_image, tmp_path / "fast", env) as endpoint,
        ThreadPoolExecutor(8) as callers,
    ):
        endpoint.ready()
        answers = callers.map(lambda n: endpoint.invoke(f"{n},1", "text/csv").json(), range(200))
        assert list(answers) == [[[(n + 1) * at for at in range(300)]] for n in range(200)]
        assert endpoint.metric("sagedock_module_calls_total", model="model", engine="onnxruntime")


@pytest.mark.rarely_changed
@pytest.mark.slow
def test_less_precision_is_kept_only_within_the_stated_tolerance(tmp_path, runtime):
    model, sample = write_tree(tmp_path / "m", MODEL), api.Sample(b"[[0.3, 2]]", "application/json")
    settings = {"engine": "onnxruntime", "precision": "int8", "runner": "process"}
    [loose], [strict] = (
        api.optimize(model, tmp_path / "fast.tar.gz", [sample], tolerance=t, **settings).modules[:1]
        for t in (0.05, 1e-6)
    )
    assert (loose.precision, strict.precision) == ("int8", None)
    assert 1e-6 < loose.measurements[0].error < 0.05


@pytest.mark.slow
def test_a_module_that_would_change_the_handlers_answer_is_left_eager(tmp_path, runtime):
    # Any last digit shows in a hash.
    handler = f"""{HANDLER}
from torchvision import transforms
crop = transforms.CenterCrop((1, 300))  # a module too, but not worth a mention
def output_fn(y, accept): return str(hash(tuple(crop(y)[0].tolist())))
"""
    write_tree(tmp_path, {"m/code/inference.py": handler})
    options = ["--engine=onnxruntime", "--precision=int8", "--tolerance=0.05", "--json"]
    options += ["--data=[[0.3, 2]]", "--output=a.tar.gz", "--runner=process"]
    [module] = json.loads(sagedock("optimize", "m", *options, cwd=tmp_path).stdout)["modules"]
    assert (module["engine"], module["reason"]) == (None, "the handler's answer would change")
    archives.unpack(tmp_path / "a.tar.gz", tmp_path / "a")
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["code"]


# The clock is the handler's own: each request costs 1 s, and more for each layer that PyTorch runs.
CLOCKED = """
import json, time, torch
from sagedock_serving.optimization import stored

now = 0
def clock():
    global now
    now += 0.02
    return now
time.process_time = clock

def model_fn(model_dir):
    torch.manual_seed(0)
    return [torch.jit.script(torch.nn.Linear(2, 2).eval()) for _ in range(2)]

def transform_fn(layers, body, content_type, accept):
    global now
    now, x = now + 1, torch.ones(1, 2)
    for layer, saving in zip(layers, json.loads(body)):
        before = stored.calls["eager"], stored.calls.total()
        with torch.no_grad():
            x = layer(x)
        on_engine = stored.calls["eager"] == before[0] and stored.calls.total() > before[1]
        now += 0 if on_engine else saving
    return json.dumps(x.tolist())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("savings", "kept"), [([0.5, 0], [True, False]), ([0.05], [False])])
def test_an_engine_is_kept_only_if_the_whole_request_gains(tmp_path, runtime, savings, kept):
    model = write_tree(tmp_path / "m", {"code/inference.py": CLOCKED})
    sample = api.Sample(json.dumps(savings).encode(), "application/json")
    result = api.optimize(model, tmp_path / "a.tar.gz", [sample], runner="process")
    assert [bool(module.engine) for module in result.modules] == kept
    assert "whole request" in result.modules[-1].reason
    archives.unpack(tmp_path / "a.tar.gz", tmp_path / "a")
    assert len(list(tmp_path.glob("a/*/*.onnx"))) == sum(kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "typical request"),
        (["--data=[1]", "--precision=int8"], "--tolerance"),
        (["--data=[1]", "--precision=bfloat16"], "--tolerance"),
        (["--data=[1]", "--precision=float16", "--tolerance=0.1", "--engine=openvino"], "pytorch"),
        (["--data=[1]", "--device=gpu", "--engine=openvino"], "only the pytorch engine"),
        (["--data=[1]", "--tolerance=nan"], "from 0 to below 1"),
        pytest.param(["--data=[[1, 2, 3]]"], "answers sample 1 with 400", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_optimized_is_named(tmp_path, runtime, options, message):
    write_tree(tmp_path / "m", MODEL)
    done = sagedock("optimize", "m", "-o", "a.tar.gz", "--runner=process", *options, cwd=tmp_path)
    assert done.returncode
    assert message in done.stderr.splitlines()[-1]
    assert not (tmp_path / "a.tar.gz").exists()


def test_another_framework_is_refused(tmp_path):
    model, samples = write_tree(tmp_path / "m", MODEL), [api.Sample(b"[1]", "application/json")]
    with pytest.raises(api.UserError, match="Only PyTorch's"):
        api.optimize(model, tmp_path / "a.tar.gz", samples, framework="tensorflow")


def test_a_model_from_the_hub_must_be_packed_first(tmp_path):
    options = ["--framework=huggingface", "-e", "HF_MODEL_ID=some/bert", "--data={}"]
    done = sagedock("optimize", tmp_path, *options, "--output=a.tar.gz", cwd=tmp_path)
    assert done.returncode
    assert "sagedock pack -e HF_MODEL_ID=some/bert" in done.stderr


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_a_quick_module_goes_to_the_executor_only_for_its_weights(tmp_path, runtime):
    small = "torch.jit.script(torch.nn.Linear(2, 2).eval()) for _ in range(2)"
    tall = "torch.jit.script(torch.nn.Linear(2, n).eval()) for n in (2, 3 << 20)"
    handler = CLOCKED.replace(small, tall).replace("x.tolist()", "x[:, :2].tolist()")
    model = write_tree(tmp_path / "m", {"code/inference.py": handler})
    sample = api.Sample(b"[0.5, 0.5]", "application/json")
    api.optimize(model, tmp_path / "a.tar.gz", [sample], runner="process")
    archives.unpack(tmp_path / "a.tar.gz", tmp_path / "a")
    modules = json.loads((tmp_path / "a/sagedock-optimized/manifest.json").read_text())["modules"]
    assert [module["in_executor"] for module in modules] == [False, True]
