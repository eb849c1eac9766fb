"""A model with no script, and what callers get wrong."""

import io
import json
import pickle
import socket

import numpy as np
import pytest

NPY = "application/x-npy"
MIB = 2**20


def npy(array):
    body = io.BytesIO()
    np.save(body, array)
    return body.getvalue()


@pytest.fixture
def model(deploy, saved):
    return deploy({"model.pt": saved["script"]})


def test_json_csv_and_npy_both_ways(model):
    assert model.invoke([[3, 1], [5, 2]]).json() == [[4, 2], [7, 3]]
    assert model.invoke("[[3, 1]]", content_type=None).json() == [[4, 2]]
    assert model.invoke("3,1\n5,2", "text/csv", "text/csv").body == b"4.0,2.0\n7.0,3.0\n"
    reply = model.invoke(npy(np.float32([[3, 1]])), NPY, NPY)
    answer = np.load(io.BytesIO(reply.body))
    assert (answer.tolist(), answer.dtype, reply.headers["Content-Type"]) == ([[4, 2]], "f4", NPY)


def test_one_csv_row_gets_one_result(model):
    assert model.invoke("3,1", "text/csv").json() == [[4, 2]]
    assert model.invoke("3,1", "text/csv", "text/csv").body == b"4.0,2.0\n"


def test_media_types_are_parsed(model):
    accept = "image/png, application/json;q=0.4, TEXT/csv;q=0.9"
    reply = model.invoke("3,1".encode("utf-16-le"), 'Text/CSV; charset="UTF-16LE"', accept)
    assert (reply.headers["Content-Type"], reply.body) == ("text/csv", b"4.0,2.0\n")


def test_each_mistake_says_what_to_change(model):
    assert "Set Content-Type to application/json" in model.invoke("1", "image/png").error(415)
    assert "Set Accept to application/json" in model.invoke("1", accept="image/png").error(406)
    assert "not valid JSON" in model.invoke("[1,").error(400)
    assert "line 2, column 2: 'x'" in model.invoke("1,2\n3,x", "text/csv").error(400)
    assert "no numbers" in model.invoke("", "text/csv").error(400)
    assert "float64" in model.invoke(npy(np.float64([[3, 1]])), NPY).error(400)
    misfit = model.invoke([[1, 2, 3]]).error(400)
    assert "shape [1, 3]" in misfit
    assert "Traceback" not in misfit


def test_a_body_is_never_unpickled(model, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    assert "pickled" in model.invoke(npy(np.array([MakesAFile()])), NPY).error(400)
    assert model.invoke(pickle.dumps(MakesAFile()), NPY).status == 400
    assert not (tmp_path / "unpickled").exists()


def test_the_only_model_file_is_found_whatever_its_name(deploy, saved):
    model = deploy({"best.pth": saved["script"], "._best.pth": b"a macOS sidecar"})
    assert model.invoke([[3, 1]]).json() == [[4, 2]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.pt": "script", "b.pth": "script"}, "it holds a.pt, b.pth"),
        ({"export/model.pt": "script", "logs/x": "script"}, "it holds export, logs"),
        ({"model.pt": "weights"}, "holds weights but no network"),
        ({"model.pt": "whole"}, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"),
    ],
)
def test_a_model_that_needs_a_loader_says_so(stage, saved, files, message):
    assert message in stage({name: saved[form] for name, form in files.items()}).load().error(500)


def test_the_named_setting_lets_a_loader_unpickle_a_whole_model(stage, single, saved):
    files = {
        "model.pth": saved["whole"],
        "code/inference.py": "import torch\ndef model_fn(d): return torch.load(d + '/model.pth')",
    }
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in stage(files).load().error(500)
    with single(files, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1) as endpoint:
        assert endpoint.ready().invoke([[3, 1]]).json() == [[4, 2]]


def test_prediction_is_in_eval_mode_without_gradients_and_keeps_its_structure(deploy):
    model = deploy("""
        import torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return {"modes": (self.training, torch.is_grad_enabled()), "x": [x.bfloat16()]}
        def model_fn(model_dir): return Net()
    """)
    assert model.invoke([1]).json() == {"modes": [False, False], "x": [[1]]}
    assert "Set Accept to application/json" in model.invoke([1], accept="text/csv").error(406)


def test_requests_and_answers_each_have_a_limit(deploy, endpoint):
    model = deploy("""
        def model_fn(model_dir): return None
        def transform_fn(model, body, content_type, accept): return body + b"!" * body.count(b"+")
    """)
    setting = "SAGEMAKER_MAX_PAYLOAD_IN_MB"
    full = bytes(range(64, 128)) * (MIB // 64)
    assert model.invoke(full, "a/b").body == full
    assert setting in model.invoke(full + b"x", "a/b").error(413)
    assert setting in model.invoke(full * 20, "a/b", headers={"Connection": "close"}).error(413)
    chunks = iter([full, b"x"])
    assert setting in endpoint.request("POST", f"/models/{model.name}/invoke", chunks).error(413)
    assert "TS_MAX_RESPONSE_SIZE" in model.invoke(full[1:] + b"+", "a/b").error(500)


def test_an_oversized_body_is_refused_before_it_is_sent(endpoint):
    with socket.create_connection(("127.0.0.1", endpoint.http_port)) as connection:
        connection.sendall(b"POST /models HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "gradient", ["torch.autograd.grad(y, x)[0]", "y.backward() or x.grad"], ids=["grad", "backward"]
)
def test_a_model_may_use_autograd_in_its_forward_pass(deploy, gradient):
    model = deploy(f"""
import torch

def model_fn(model_dir):
    @torch.enable_grad()
    def slope(x):
        y = x.requires_grad_().square().sum()
        return {gradient}
    return slope
""")
    assert [model.invoke([number]).json() for number in (3, 4)] == [[6], [8]]


def test_a_json_object_reaches_predict_fn_as_a_dict(deploy):
    script = "def model_fn(folder): pass\ndef predict_fn(data, model): return repr(data)"
    model = deploy(script)
    assert model.invoke(' {"inputs": ["é", 1]}'.encode()).json() == "{'inputs': ['é', 1]}"
    assert model.invoke([1]).json().startswith("tensor")
    assert "JSON" in model.invoke("{").error(400)


@pytest.mark.parametrize("others", [{}, {"optimizer.pt": "", "rng_state.pth": ""}])
def test_a_transformers_model_is_sent_to_its_own_image(stage, others):
    config = json.dumps({"model_type": "bert", "architectures": ["BertModel"]})
    files = {"config.json": config, "model.safetensors": ""} | others
    assert "--framework huggingface" in stage(files).load().error(500)
