"""HF_MODEL_ID, against a stand-in for the Hub that has one private model."""

import threading
from http.server import ThreadingHTTPServer

import pytest

from sagedock_serving.handling.hub import wanted
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.hub import TOKEN, Hub

REMOTE = b"def predict_fn(data, model): return 'remote code ran'"


@pytest.fixture
def hub(files_of):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        # The first would be imported in place of the library.
        others = {"transformers.py": b"1 / 0", "code/inference.py": REMOTE, "tf_model.h5": b"tf"}
        server.files, server.sent = files_of("embedder") | others, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(runtime, hub, tmp_path):
    def serve(**changes):
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": tmp_path / "home",
            "HF_MODEL_ID": "org/model",
            "HF_MODEL_REVISION": "v2",
            "HF_API_TOKEN": TOKEN,
            "HF_TASK": "feature-extraction",
            "SAGEMAKER_PROGRAM": "",
            "SAGEMAKER_SUBMIT_DIRECTORY": "",
            "SAGEMAKER_MODEL_SERVER_WORKERS": 1,
        }
        return LocalEndpoint(runtime, tmp_path, env | changes)

    return serve


def files_with(text, folder):
    return [p for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


@pytest.mark.slow
def test_workers_share_one_download_which_holds_neither_code_nor_token(
    start, hub, files_of, tmp_path
):
    with start(SAGEMAKER_MODEL_SERVER_WORKERS=2) as endpoint:
        assert len(endpoint.ready().invoke({"inputs": "good"}).json()[0]) == 3
        assert not files_with(TOKEN, tmp_path)
    assert sorted(hub.sent) == sorted(files_of("embedder"))


@pytest.mark.slow
def test_a_refusal_does_not_show_the_token(start, tmp_path):
    with start(HF_API_TOKEN="hf_Mistaken") as endpoint:
        assert endpoint.wait() == 1
        assert "HF_API_TOKEN" in endpoint.log()
    assert not files_with("hf_Mistaken", tmp_path)


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_trusted_code_runs_and_the_cache_serves_offline_under_the_artifacts_code(
    start, hub, tmp_path
):
    del hub.files["transformers.py"]
    hub.files["code/inference.py"] += b"\ndef model_fn(folder): pass"
    with start(HF_TRUST_REMOTE_CODE="True") as endpoint:
        assert endpoint.ready().invoke({}).json() == "remote code ran"
    own = "import os\ndef model_fn(folder): return lambda _: os.listdir(folder)"
    write_tree(tmp_path / "model", {"code/inference.py": own})
    with start(HF_HUB_OFFLINE=1) as endpoint:
        listed = endpoint.ready().invoke({}).json()
    assert "config.json" in listed
    assert "code" not in listed


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_a_cache_that_cannot_be_written_is_not_needed(start, tmp_path):
    write_tree(tmp_path, {"home": "A file, since permissions would not stop root."})
    with start() as endpoint:
        assert endpoint.ready().invoke({"inputs": "good"}).json()


def test_each_folder_gets_one_set_of_weights():
    kept = ["config.json", "model.safetensors", "2_Dense/pytorch_model.bin", "spiece.model"]
    others = ["pytorch_model.bin", "onnx/model.onnx", "checkpoint-1/optimizer.pt", "rust_model.ot"]
    code = ["own.py", "a/__init__.pyc", "a.abi3.so", "sagedock-optimized/proofs.json"]
    assert wanted(kept + others + code, with_code=False) == kept
    assert wanted(kept + others + code, with_code=True) == kept + code
