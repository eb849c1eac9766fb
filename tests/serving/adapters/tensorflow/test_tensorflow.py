"""Real SavedModels and scripts. They share one file, as each import of TensorFlow is slow."""

import hashlib
import json
import math
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from sagedock.containers import client
from sagedock.images.prefix import ensure_prefix
from support.endpoints import GATED, PUPPET, LocalEndpoint
from support.files import write_tree
from support.packages import wheel
from support.ports import free_port

pytestmark = pytest.mark.slow
ROW = {"instances": [[3, 1]]}

FORWARDER = """
import requests

def handler(data, context):
    reply = requests.post(context.rest_uri, data=data.read())
    return reply.content, context.accept_header
"""
# Evaluates each request as an expression.
PROBE = """
import json, os, requests

def handler(data, context):
    return json.dumps(eval(json.load(data))), "application/json"
"""
PAIR = """
import json

def input_handler(data, context):
    if context.request_content_type != "text/plain":
        raise ValueError(f"no use for {context.request_content_type}")
    return json.dumps({"instances": [[float(word) for word in data.read().split()]]})

def output_handler(response, context):
    response.raise_for_status()
    assert json.loads(response.content) == response.json()
    return " ".join(map(str, response.json()["predictions"][0])), "text/plain"
"""


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("tensorflow")


@pytest.fixture(scope="module")
def endpoint(runtime, tmp_path_factory):
    # Two threads, because a zygote that has run an operation hangs only workers with a pool.
    env = {"SAGEMAKER_MULTI_MODEL": "true", "OMP_NUM_THREADS": 2, "PIP_NO_INDEX": 1}
    env["SAGEMAKER_SAFE_PORT_RANGE"] = "21000-21999"
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("tensorflow"), env) as shared:
        yield shared.ready()


@pytest.fixture(scope="module")
def exports(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    command = [runtime.bin / "python", Path(__file__).parent / "saved_models.py"]
    subprocess.run(command, cwd=folder, env=runtime.environment, check=True)
    return folder


@pytest.fixture
def files(exports):
    """files("keras", "1", script) is that SavedModel in the folder 1, with code/inference.py."""

    def read(name, folder=".", script=None):
        paths = (path for path in (exports / name).rglob("*") if path.is_file())
        tree = {f"{folder}/{path.relative_to(exports / name)}": path.read_bytes() for path in paths}
        return tree | ({"code/inference.py": script} if script else {})

    return read


def attributes(text):
    return {"X-Amzn-SageMaker-Custom-Attributes": text}


@pytest.mark.parametrize("folder", [".", "1", "export/Servo/1577836800"])
def test_a_saved_model_is_served_from_wherever_it_is(deploy, files, folder):
    assert deploy(files("keras", folder)).invoke(ROW).json() == {"predictions": [[4, 2]]}


def test_a_reload_finds_a_new_version_and_the_only_spare_port(single, files, tmp_path):
    port = free_port()
    env = {"SAGEDOCK_RELOAD": "true", "SAGEMAKER_SAFE_PORT_RANGE": f"{port}-{port}"}
    newest = "requests.get(context.rest_uri.removesuffix(':predict')).text"
    with single(files("keras", "1", FORWARDER), **env) as endpoint:
        assert endpoint.ready().invoke(ROW).json() == {"predictions": [[4, 2]]}
        write_tree(tmp_path / "model", files("keras", "27", PROBE))
        endpoint.request("POST", "/reload").json()
        assert '"27"' in endpoint.evaluate(newest).json()


def test_a_failed_load_says_what_is_there(stage, files):
    assert "holds model.h5" in stage({"model.h5": b""}).load().error(500)
    both = files("keras", "best") | files("keras", "last")
    assert "best, last" in stage(both).load().error(500)
    assert "signatures=" in stage(files("unsigned")).load().error(500)
    assert "Cannot parse" in stage({"1/saved_model.pb": b"cut short"}).load().error(500)


def test_each_shape_and_content_type(deploy, files):
    model = deploy(files("keras"))
    two = {"predictions": [[4, 2], [2, 0]]}
    assert model.invoke({"instances": [{"x": [3, 1]}, {"x": [1, 1]}]}).json() == two
    assert model.invoke([[3, 1], [1, 1]]).json() == two
    assert model.invoke([3, 1]).json() == {"predictions": [[4, 2]]}
    assert model.invoke({"inputs": [[3, 1]]}).json() == {"outputs": [[4, 2]]}
    assert model.invoke({"inputs": {"x": [[3, 1]]}}).json() == {"outputs": [[4, 2]]}
    reply = model.invoke("3,1\n1,1\n", "text/csv", "text/csv")
    assert (reply.json(), reply.headers["Content-Type"]) == (two, "application/json")
    reply = model.invoke("[3,1]\n[1,1]\n", "application/jsonlines", "application/jsonlines")
    assert (reply.json(), reply.headers["Content-Type"]) == (two, "application/jsonlines")
    assert b"\n" not in reply.body


def test_a_callers_mistake_is_told_what_the_model_takes(deploy, files):
    model = deploy(files("keras"))
    for instances in ([[1, 2, 3]], [1, 2], [[[1, 2, 3]]], [{"y": [1, 2]}], [["a", "b"]]):
        assert "x (float32 of shape [-1, 2])" in model.invoke({"instances": instances}).error(400)
    assert "either" in model.invoke(ROW | {"inputs": []}).error(400)
    assert "at least one" in model.invoke({"instances": []}).error(400)
    assert "one of: serving_default" in model.invoke(ROW | {"signature_name": "x"}).error(400)
    assert "text/csv" in model.invoke("<a/>", "text/xml").error(415)


def test_several_inputs_and_outputs_with_text_and_bytes(deploy, files):
    model = deploy(files("mixed"))
    rows = [{"text": "é", "count": 2**60}, {"text": {"b64": "aGk="}, "count": 1}]
    assert model.invoke({"instances": rows}).json()["predictions"] == [
        {"text": "é", "echo_bytes": {"b64": "w6k="}, "next": 2**60 + 1},
        {"text": "hi", "echo_bytes": {"b64": "aGk="}, "next": 2},
    ]
    columns = model.invoke({"inputs": {"text": ["hi"], "count": [1]}}).json()
    assert columns == {"outputs": {"text": ["hi"], "echo_bytes": [{"b64": "aGk="}], "next": [2]}}


def test_tensorflow_1_with_its_assets_and_each_method(deploy, files):
    model = deploy(files("tensorflow-1", "export/Servo/1"))
    assert model.invoke("1\n2\n5", "text/csv").json() == {"predictions": [2.5, 3, 4.5]}
    assert model.invoke([1, 2]).json() == {"predictions": [[2.5, 3]]}
    infinite, unknown = model.invoke('{"inputs": [Infinity, NaN]}').json()["outputs"]
    assert (math.isinf(infinite), math.isnan(unknown)) == (True, True)
    found = model.invoke({"signature_name": "lookup", "instances": ["two"]}).json()
    assert found == {"predictions": [{"word": "two", "index": 2}]}

    def call(method, signature, examples):
        request = {"signature_name": signature, "context": {"shift": 1.0}, "examples": examples}
        return model.invoke(request, headers=attributes(f"tfs-method={method}"))

    examples = [{"x": 2.0}, {"x": [4.0], "shift": 0.0}]
    assert call("regress", "regress", examples).json() == {"results": [2, 2]}
    classes = [["up", 2], ["down", -2]]
    assert call("classify", "classify", examples).json() == {"results": [classes, classes]}
    assert "required" in call("regress", "regress", [{}]).error(400)
    assert "To classify" in call("classify", "regress", examples).error(400)


@pytest.mark.parametrize("script", [None, FORWARDER], ids=["defaults", "handler"])
def test_attributes_choose_the_model_and_version(deploy, files, script):
    model = deploy(files("keras", "a/9") | files("double", "a/10") | files("keras", "b/1", script))

    def ask(text):
        return model.invoke(ROW, headers=attributes(text))

    assert ask("tfs-model-name=a").json() == {"predictions": [[6, 2]]}
    assert ask("tfs-model-name=a,tfs-model-version=9").json() == {"predictions": [[4, 2]]}
    assert ask("tfs-model-name=b").json() == {"predictions": [[4, 2]]}
    if not script:
        assert "a, b" in ask("").error(400)
        assert "a, b" in ask("tfs-model-name=c").error(404)
        assert "10, 9" in ask("tfs-model-name=a,tfs-model-version=1").error(404)


def test_input_handler_and_output_handler(deploy, files):
    model = deploy(files("keras", "1", PAIR))
    reply = model.invoke("3 1", "text/plain; charset=UTF-8")
    assert (reply.body, reply.headers["Content-Type"]) == (b"4.0 2.0", "text/plain")
    assert "no use for text/xml" in model.invoke("<a/>", "text/xml").error(500)
    assert "shape [1, 3]" in model.invoke("1 2 3", "text/plain").error(400)


def test_either_of_the_pair_may_be_left_out(deploy, files):
    reading = deploy(files("keras", "1", "def input_handler(data, context): return data"))
    assert reading.invoke(ROW, "x/y").json() == {"predictions": [[4, 2]]}
    writing = deploy(files("keras", "1", "def output_handler(r, c): return r.text, 'x/y'"))
    assert writing.invoke("3,1", "text/csv").json() == {"predictions": [[4, 2]]}
    assert "shape [1, 3]" in writing.invoke("1,2,3", "text/csv").error(400)


def test_handler_wins_over_the_other_hooks(deploy, files):
    script = PAIR + FORWARDER + "def model_fn(model_dir): raise SystemExit"
    assert deploy(files("keras", "1", script)).invoke(ROW).json() == {"predictions": [[4, 2]]}


def test_a_script_that_cannot_work_fails_the_load(stage, files):
    lame = stage(files("keras", "1", "def handler(data): pass"))
    assert "handler(data, context)" in lame.load().error(500)
    grpc = stage(files("keras", "1", "from tensorflow_serving.apis import predict_pb2"))
    assert "context.rest_uri" in grpc.load().error(500)


def test_with_a_key_only_the_handler_may_call_rest_uri(single, files):
    env = {
        "SAGEDOCK_AUTHORIZATION_SHA256": hashlib.sha256(b"key").hexdigest(),
        "SAGEDOCK_BIND_ADDRESS": "127.0.0.1",
    }
    with single(files("keras", "1", PROBE), **env) as endpoint:

        def evaluate(expression):
            return endpoint.invoke(json.dumps(expression), headers={"Authorization": "key"}).json()

        endpoint.ready()
        address = evaluate("context.rest_uri")
        assert client.request("POST", address, json.dumps(ROW).encode()).status == 403
        assert client.request("GET", address.removesuffix(":predict")).status == 403
        rebuilt = address.replace("127.0.0.1", "localhost")
        answer = evaluate(f"requests.post({rebuilt!r}, json={ROW}).json()")
        assert answer == {"predictions": [[4, 2]]}
        fetch = f"import requests; print(requests.post({address!r}, json={ROW}).status_code)"
        child = f"__import__('subprocess').check_output(['python', '-c', {fetch!r}], text=True)"
        assert evaluate(child) == "200\n"


def test_the_context_and_the_server_behind_it(deploy, files):
    model = deploy(files("keras", "net/3", PROBE))
    body, custom = json.dumps("context._asdict()"), "tfs-model-version=3,colour=red"
    context = model.invoke(body, accept="*/*", headers=attributes(custom)).json()
    address, _, path = context.pop("rest_uri").partition("/v1/models/")
    assert path == "net/versions/3:predict"
    assert context == {
        "model_name": "net",
        "model_version": "3",
        "method": "predict",
        "grpc_port": None,
        "channel": None,
        "custom_attributes": custom,
        "timeout": 60,
        "request_content_type": "application/json",
        "accept_header": "application/json",
        "content_length": len(body),
    }
    sockets = psutil.Process(model.evaluate("os.getpid()").json()).net_connections()
    listening = ["http://{}:{}".format(*s.laddr) for s in sockets if s.status == "LISTEN"]
    assert listening == [address]
    assert address.startswith("http://127.0.0.1:")

    def fetch(verb, path, body="None"):
        call = f"requests.{verb}('{address}/v1/models/{path}', data={body})"
        return model.evaluate(f"[(r := {call}).status_code, r.json()]").json()

    assert fetch("get", "net")[1]["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = fetch("get", "net/metadata")[1]["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["inputs"]["x"]["dtype"] == "DT_FLOAT"
    chunks = """iter([b'{"inputs": ', b'[[3, 1]]}'])"""
    assert fetch("post", "net:predict", chunks) == [200, {"outputs": [[4, 2]]}]
    assert fetch("post", "other:predict", "'{}'")[0] == 404
    assert fetch("post", "net:predict", "'{'")[0] == 400
    assert fetch("post", "net:explain")[0] == 400


def test_code_lib_stands_in_for_requirements(deploy, files):
    greeting = "__import__('greeting').VERSION"
    base = files("keras", "1", PROBE) | {"code/requirements.txt": "greeting"}
    vendored = deploy(base | {"code/lib/greeting.py": "VERSION = 'lib'"})
    installed = deploy(base | wheel("code", "greeting", "1.0"))
    assert vendored.evaluate(greeting).json() == "lib"
    assert installed.evaluate(greeting).json() == "1.0"


def test_the_model_fn_family(deploy, files, exports):
    loader = """
        import tensorflow as tf
        def model_fn(model_dir):
            return tf.keras.models.load_model(f"{model_dir}/model.h5")
    """
    keras = deploy({"model.h5": (exports / "keras.h5").read_bytes(), "code/inference.py": loader})
    assert keras.invoke("3,1", "text/csv", "text/csv").body == b"4.0,2.0\n"
    assert "shape [1, 3]" in keras.invoke([[1, 2, 3]]).error(400)

    output = "def output_fn(prediction, accept): return {'y': prediction}"
    assert deploy(files("tensorflow-1", "1", output)).invoke([1]).json() == {"y": [2.5]}
    default_loader = deploy(files("keras", "1", output))
    assert default_loader.invoke([[3, 1]]).json() == {"y": [[4, 2]]}
    assert "shape [1, 3]" in default_loader.invoke([[1, 2, 3]]).error(400)

    tensors = deploy("""
        import tensorflow as tf
        def model_fn(model_dir): pass
        def predict_fn(data, model): return [tf.constant(["é"]), tf.constant(data)]
    """)
    assert tensors.invoke([1]).json() == [["é"], [1]]


def test_each_model_has_its_own_process_threads_and_random_numbers(deploy, files, endpoint):
    first, second = (deploy(files("noise")) for _ in range(2))
    assert first.invoke({"inputs": [0]}).json() != second.invoke({"inputs": [0]}).json()
    puppet = deploy(PUPPET)
    threads = "__import__('tensorflow').config.threading.get_intra_op_parallelism_threads()"
    assert puppet.evaluate(threads).json() == 2
    endpoint.unload(first.name).json()
    assert "not loaded" in first.invoke({"inputs": [0]}).error(404)
    assert len(second.invoke({"inputs": [0]}).json()["outputs"][0]) == 4


def test_one_worker_answers_its_own_handler_even_behind_a_proxy(single, files, endpoint):
    # Another server stands for the proxy, and would answer 404.
    proxy = {"http_proxy": f"http://127.0.0.1:{endpoint.http_port}", "no_proxy": "intranet"}
    # The server changes no_proxy, which must not count as the handler's doing.
    proxy["SAGEDOCK_PRELOAD"] = "colorsys"
    tree = files("keras", "a/1") | files("double", "b/1", FORWARDER)
    with single(tree, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="b", **proxy) as alone:
        assert alone.ready().invoke(ROW).json() == {"predictions": [[6, 2]]}
        assert "new interpreter" not in alone.log()
        assert alone.stop() == 0


def test_tensorflow_servings_batching_settings(single, files, tmp_path):
    script = f"""{GATED}
from sagedock_serving.handling import stacking

def joined(inputs, real=stacking._joined):
    note([len(feeds["text"]) for feeds in inputs])
    return real(inputs)

stacking._joined = joined

def input_handler(data, context):
    if os.path.exists("hold"):
        note(None)
    return data.read()
"""
    settings = {"SAGEMAKER_TFS_ENABLE_BATCHING": "true", "SAGEMAKER_TFS_MAX_BATCH_SIZE": 4}
    bodies = [
        {"instances": [{"text": "a", "count": 1}, {"text": "b", "count": 2}]},
        {"instances": [{"text": "a", "count": "one"}]},
        {"inputs": {"text": ["c", "d", "e"], "count": [3, 4, 5]}},
    ]
    with single(files("mixed", "1", script), **settings) as endpoint:
        alone = [endpoint.ready().invoke(body) for body in bodies]
        assert [reply.status for reply in alone] == [200, 400, 200]
        for _ in ("on trial", "trusted"):
            first, bad, last = endpoint.together(bodies[0], bodies, tmp_path / "model")
            assert (first.body, bad.status, last.body) == (alone[0].body, 400, alone[2].body)
        assert (tmp_path / "model/notes").read_text().splitlines() == ["[2, 3]"]


def test_the_graph_decides_an_inputs_type_where_the_signature_is_wrong(deploy, files):
    request = {"signature_name": "misdeclared", "examples": [{"x": 4.0, "shift": 1.0}]}
    model = deploy(files("tensorflow-1"))
    assert model.invoke(request, headers=attributes("tfs-method=regress")).json() == {
        "results": [3]
    }


def test_warm_up_requests_run_before_the_first_caller(deploy, files, endpoint):
    assert deploy(files("counter")).invoke({"instances": [1]}).json() == {"predictions": [8]}
    damaged = files("counter") | {"./assets.extra/tf_serving_warmup_requests": b"x" * 99}
    assert deploy(damaged).invoke({"instances": [1]}).json() == {"predictions": [1]}
    assert "stopped after 0 requests" in endpoint.log()


def test_a_script_sees_types_as_written_and_a_port_from_the_safe_range(deploy, files):
    fields = "[context.request_content_type, context.accept_header, context.rest_uri]"
    *types, address = (
        deploy(files("keras", ".", PROBE)).invoke(json.dumps(fields), "csv", "a/b;verbose").json()
    )
    assert types == ["csv", "a/b;verbose"]
    assert address.startswith("http://127.0.0.1:21")


def test_models_without_a_script_share_the_endpoints(deploy, files, endpoint):
    shared = write_tree(endpoint.base / "model", {"code/inference.py": PAIR})
    try:
        plain, own = deploy(files("keras")), deploy(files("keras", ".", FORWARDER))
    finally:
        shutil.rmtree(shared)
    assert plain.invoke("3 1", "text/plain").body == b"4.0 2.0"
    assert own.invoke(ROW).json() == {"predictions": [[4, 2]]}
