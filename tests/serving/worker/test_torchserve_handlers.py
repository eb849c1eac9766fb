"""Artifacts made by torch-model-archiver."""

import io
import json
import re
import subprocess

import pytest
from PIL import Image

from support.files import write_tree
from support.waiting import wait_until

HANDLE = """
    def handle(batch, context):
        return None if batch is None else [{"echo": row["body"].decode()} for row in batch]
"""
SUMS = """
    import json, torch
    from ts.torch_handler.base_handler import BaseHandler
    from ts.utils.util import PredictionException

    class Sums(BaseHandler):
        def preprocess(self, batch):
            if not batch[0]["body"]:
                raise PredictionException("empty", 422)
            scale = self.context.model_yaml_config["scale"]
            return torch.tensor([json.loads(row["body"]) for row in batch]) * scale
"""


def manifest(handler, **entries):
    model = {"modelName": "m", "handler": handler, **entries}
    return {"MAR-INF/MANIFEST.json": json.dumps({"runtime": "python", "model": model})}


def test_a_mar_from_the_real_archiver_with_a_base_handler(
    stage, endpoint, runtime, saved, tmp_path
):
    write_tree(tmp_path, {"sums.py": SUMS, "net.pt": saved["script"], "c.yaml": "scale: 10.0"})
    model = stage({})
    options = "--model-name m --version 1 --handler sums.py --serialized-file net.pt -c c.yaml"
    archiver = [runtime.bin / "torch-model-archiver", "--export-path", model.folder]
    subprocess.run(archiver + options.split(), cwd=tmp_path, env=runtime.environment, check=True)

    for url in (model.folder, model.folder / "m.mar"):
        endpoint.load(model.name, url).json()
        assert model.invoke([3, 1]).json() == [40, 20]
        assert model.invoke("").error(422) == "empty"
        assert list(endpoint.temp.rglob("sums.py"))
        endpoint.unload(model.name).json()
        assert not list(endpoint.temp.rglob("sums.py"))


@pytest.mark.parametrize(("name", "function"), [("h.py", "handle"), ("src/h:entry", "entry")])
def test_a_function_handler(deploy, endpoint, name, function):
    model = deploy({"h.py": HANDLE.replace("handle", function), **manifest(name)})
    assert model.invoke("[1]").json() == {"echo": "[1]"}
    assert f"TorchServe handler {model.folder}/h.py" in endpoint.log()


@pytest.mark.slow
def test_a_built_in_handler(deploy, saved):
    names = json.dumps(dict(enumerate(["red", "green", "blue", "other", "another"])))
    files = {"net.pt": saved["colours"], "index_to_name.json": names}
    model = deploy(files | manifest("image_classifier", serializedFile="net.pt"))
    picture = io.BytesIO()
    Image.new("RGB", (32, 32), "blue").save(picture, "PNG")
    scores = model.invoke(picture.getvalue(), "image/png").json()
    assert max(scores, key=scores.get) == "blue"


def test_the_toolkits_service_gets_our_defaults(deploy, saved):
    files = {"handler_service.py": saved["handler_service"], "model.pt": saved["script"]}
    model = deploy(files | manifest("handler_service.py"))
    assert model.invoke("3,1", "text/csv").json() == [[4, 2]]
    assert model.invoke("3,1", "a/b").status == 415


def test_a_service_that_extends_the_toolkits_is_run(deploy):
    service = """
        from sagemaker_inference.default_handler_service import DefaultHandlerService
        from sagemaker_inference.default_inference_handler import DefaultInferenceHandler
        from sagemaker_inference.transformer import Transformer

        class Own(DefaultInferenceHandler):
            def default_model_fn(self, model_dir): return 10
            def default_predict_fn(self, data, model): return data.item(1) * model

        class HandlerService(DefaultHandlerService):
            def __init__(self): super().__init__(Transformer(Own()))
    """
    model = deploy({"handler_service.py": service, **manifest("handler_service.py")})
    assert model.invoke([1, 2]).json() == 20
    assert re.fullmatch("index 1 is out of bounds.*", model.invoke([1]).error(500))


def test_model_fn_comes_first_then_the_manifests_handler(deploy):
    files = {"h.py": HANDLE, **manifest("h.py")}
    loader = "def model_fn(model_dir): return lambda data: 'model_fn'"
    assert deploy(files | {"code/inference.py": loader}).invoke("1").json() == "model_fn"
    assert deploy(files | {"code/inference.py": "x = 1"}).invoke("1").json() == {"echo": "1"}
    assert deploy(files | {"h.py": loader}).invoke("1").json() == "model_fn"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (manifest("gone.py"), "'gone.py' is neither in"),
        ({"image_classifier.py": "import lost", **manifest("image_classifier")}, "named 'lost'"),
        ({"h.py": "x = 1", **manifest("h.py")}, "defines 0 classes"),
        ({"h.py": HANDLE, **manifest("h.py:other")}, "no function 'other'"),
        (manifest(3), '"handler" in'),
        ({"MAR-INF/MANIFEST.json": "{"}, "not valid JSON"),
        ({"MAR-INF/MANIFEST.json": "[" * 100_000}, "not valid JSON"),
        ({"MAR-INF/MANIFEST.json": "[]"}, 'no "model" object'),
        ({"a.mar": b"", "b.mar": b""}, "several archives: a.mar, b.mar"),
        ({"a.mar": b"PK\x03\x04"}, "not a whole"),
    ],
)
def test_a_faulty_artifact_is_named(stage, files, message):
    assert message in stage(files).load().error(500)


def test_a_result_of_the_wrong_length_is_a_crash(deploy):
    model = deploy({"h.py": "def handle(batch, context): return [1, 2]", **manifest("h.py")})
    assert "one item per request, not 2 items" in model.invoke("1").error(500)


@pytest.mark.slow
def test_a_default_handler_with_decoded_bodies(single):
    files = {"h.py": "def handle(batch, context): return batch and [[repr(batch[0]['body'])]]"}
    with single(files, SAGEMAKER_HANDLER="h:handle", TS_DECODE_INPUT_REQUEST="true") as endpoint:
        assert endpoint.ready().invoke({"a": 1}).json() == ["{'a': 1}"]
        assert endpoint.invoke("a", "text/plain").json() == ["'a'"]


@pytest.mark.parametrize("top", ["", "archived/"])
def test_a_models_own_config_is_honoured_even_inside_a_top_folder(deploy, endpoint, top):
    manifest = {"model": {"handler": "handler.py", "configFile": "config.yaml"}}
    handler = """
        import time
        def handle(batch, context):
            time.sleep(float(batch[0]["body"]) if batch else 0)
            return [[context.system_properties["batch_size"], context.model_yaml_config["own"]]]
    """
    config = "batchSize: 4\nminWorkers: 2\nresponseTimeout: 3\nmaxBatchDelay: 9\nown: kept"
    files = {"MAR-INF/MANIFEST.json": json.dumps(manifest), "handler.py": handler}
    model = deploy({top + name: text for name, text in (files | {"config.yaml": config}).items()})
    wait_until(lambda: model.metric("sagedock_workers", state="ready") == 2, "the second worker")
    assert model.invoke("0").json() == [4, "kept"]
    assert endpoint.log().count(f"{model.name!r}: maxBatchDelay in its config file has no") == 1
    if not top:
        assert "more than 3 s" in model.invoke("999").error(504)
