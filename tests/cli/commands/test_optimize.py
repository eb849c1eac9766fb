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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "typical request"),
        (["--data=[1]", "--precision=int8"], "--tolerance"),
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
