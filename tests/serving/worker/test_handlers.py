"""The model_fn family."""

import json
import subprocess
import sys
import zipfile
from io import BytesIO

import pytest

NO_MODEL = "def model_fn(model_dir): return None\n"


def transform(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return (
        "from sagemaker_inference.errors import *\n"
        f"{NO_MODEL}def transform_fn(model, body, content_type, accept, context):\n{body}"
    )


def test_hooks_run_in_order_and_the_log_names_them(deploy, endpoint):
    model = deploy("""
        calls = []
        def pre_model_fn(model_dir): calls.append("pre")
        def model_fn(model_dir): calls.append("model"); return model_dir
        def model_warmup_fn(model_dir, model): calls.append(f"warm {model == model_dir}")
        def input_fn(body, content_type): return [body, content_type]
        def predict_fn(data, model): return [*data, model]
        def output_fn(prediction, accept): return [*calls, *prediction, accept]
    """)
    assert model.invoke("é".encode(), "text/csv").json() == [
        *("pre", "model", "warm True"),
        *("é", "text/csv", str(model.folder), "application/json"),
    ]
    assert (
        f"{model.folder}/code/inference.py; own hooks: pre_model_fn, model_fn, model_warmup_fn, "
        "input_fn, predict_fn, output_fn; defaults: none"
    ) in endpoint.log()
    assert not list(model.folder.rglob("__pycache__"))


def test_every_hook_may_take_the_context(deploy):
    model = deploy("""
        names = []
        def pre_model_fn(model_dir, context): names.append(context.model_name)
        def model_fn(model_dir, context=None): return context.system_properties
        def model_warmup_fn(model_dir, model, ctx): names.append(ctx.manifest)
        def input_fn(body, content_type, *, context):
            return context.get_request_header(0, "X-Amzn-SageMaker-Custom-Attributes")
        def predict_fn(data, model, context):
            context.set_response_header(0, "X-Amzn-SageMaker-Custom-Attributes", data.upper())
            return model
        def output_fn(prediction, accept, context):
            context.set_response_status(202, "Accepted")
            return [names, prediction["model_dir"], prediction["gpu_id"]]
    """)
    reply = model.invoke("1", headers={"x-amzn-sagemaker-custom-attributes": "trace=a"})
    assert reply.status == 202
    assert reply.headers["X-Amzn-SageMaker-Custom-Attributes"] == "TRACE=A"
    assert json.loads(reply.body) == [[model.name, None], str(model.folder), None]


def test_one_response_leaves_nothing_for_the_next(deploy):
    model = deploy(
        transform(
            "if body == '1':",
            "    context.set_response_status(201); context.set_response_header(0, 'X-A', 'b')",
            "return body",
        )
    )
    assert model.invoke("1").status == 201
    reply = model.invoke("2")
    assert (reply.status, reply.headers["X-A"]) == (200, None)


@pytest.mark.parametrize(
    ("sent", "body", "seen"),
    [
        ("Application/JSON; Charset=UTF-8", "é".encode(), ["'é'", "application/json"]),
        ("text/csv;charset=latin-1", b"\xe9", ["'é'", "text/csv"]),
        ("text/csv", b"\xef\xbb\xbf1", ["'1'", "text/csv"]),
        (
            "multipart/form-data; boundary=Ab",
            b"1",
            ["bytearray(b'1')", "multipart/form-data; boundary=Ab"],
        ),
        (None, b"\xff", ["bytearray(b'\\xff')", None]),
        ("csv", b"1", ["bytearray(b'1')", "csv"]),
        ("application/vnd.Own;v=1", b"1", ["bytearray(b'1')", "application/vnd.Own;v=1"]),
        ("text/csv; charset=klingon", b"1", ["bytearray(b'1')", "text/csv; charset=klingon"]),
    ],
)
def test_json_and_csv_arrive_as_text_and_the_rest_as_a_bytearray(deploy, sent, body, seen):
    model = deploy(transform("return [repr(body), content_type]"))
    assert model.invoke(body, sent).json() == seen


@pytest.mark.parametrize(
    "hook",
    [
        "input_fn(body, content_type)",
        "output_fn(prediction, accept)",
        "transform_fn(model, body, content_type, accept)",
    ],
)
def test_a_hook_that_raises_runs_once_however_its_types_are_spelled(deploy, hook):
    model = deploy(f"""
        calls = []
        def model_fn(model_dir): return lambda data: data
        def {hook}:
            calls.append(1)
            raise ValueError(f"call {{len(calls)}}")
    """)
    sent = ["Application/JSONLines", "Text/Plain; charset=utf-8"]
    assert [model.invoke("[1]", *sent).error(500)[-1] for _ in "ab"] == ["1", "2"]


def test_the_toolkits_encoder_finds_a_type_in_another_spelling(deploy):
    model = deploy("""
        from sagemaker_inference.encoder import encode as output_fn
        def model_fn(model_dir): return lambda data: data.tolist()
    """)
    assert model.invoke([1], accept="Application/JSON; charset=utf-8").json() == [1]


def test_a_hook_that_falls_through_on_a_spelling_takes_the_right_branch(deploy):
    known = '[content_type == "image/png", accept != "application/json", accept in ("a/b", None)]'
    model = deploy(transform(f"return [{known}, content_type, accept], accept"))
    sent = ["Image/PNG", "application/json; charset=utf-8"]
    assert model.invoke(b"1", *sent).json() == [[True, False, False], *sent]
    assert model.invoke(b"1", "image/gif", "A/b").json()[0] == [False, True, True]


@pytest.mark.slow
def test_a_setting_makes_a_body_bytes(single):
    with single(transform("return repr(body)"), SAGEDOCK_BODY_TYPE="bytes") as endpoint:
        assert endpoint.ready().invoke(b"1", "a/b").body == b"b'1'"


def test_forms_of_result(deploy):
    model = deploy(transform("import numpy, torch", "return eval(body)"))
    for result, accept, body, content_type in [
        ("b'\\xff'", "image/png", b"\xff", "image/png"),
        ("b'\\xff'", "image/*", b"\xff", "application/octet-stream"),
        ("'é', 'text/x-own'", None, "é".encode(), "text/x-own"),
        ("b'1', None", "a/b", b"1", "a/b"),
        ("'1', 'text/x-own', 200", None, b"1", "text/x-own"),
        ("accept", "json", b"json", "json"),
        ("accept", "a/b;verbose", b"a/b;verbose", "a/b;verbose"),
        ("accept", "a/b; charset=latin-1", b"a/b; charset=latin-1", "a/b"),
        ("{'a': numpy.arange(2)}", "*/*", b'{"a":[0,1]}', "application/json"),
    ]:
        reply = model.invoke(result.encode(), accept=accept)
        assert (reply.body, reply.headers["Content-Type"]) == (body, content_type)
    saved = zipfile.ZipFile(BytesIO(model.invoke("torch.ones(2)").body))
    assert "archive/data.pkl" in saved.namelist()
    assert "object, which has no JSON form" in model.invoke("object()").error(500)


def test_output_fn_is_offered_the_best_type_that_it_can_write(deploy):
    model = deploy("""
        from sagemaker_inference.errors import UnsupportedFormatError
        def model_fn(model_dir): return lambda data: data
        def output_fn(prediction, accept):
            if not accept.lower().startswith("text/"):
                raise UnsupportedFormatError(accept)
            return accept
    """)
    assert model.invoke([1], accept="text/a;q=0.2, image/png, Text/B;q=0.5").body == b"Text/B"
    assert "image/png" in model.invoke([1], accept="image/png").error(406)


def test_the_toolkits_errors_set_the_status(deploy):
    model = deploy(transform("raise eval(body)"))
    assert model.invoke("GenericInferenceToolkitError(422, 'no age')").error(422) == "no age"
    assert model.invoke("BaseInferenceToolkitError(403, 'closed', 'No')").error(403) == "closed"
    assert model.invoke("GenericInferenceToolkitError('x', 'odd')").error(500) == "odd"
    assert "Content-Type" in model.invoke("UnsupportedFormatError(content_type)").error(415)
    assert "Accept" in model.invoke("UnsupportedFormatError(accept)", accept="a/b").error(406)
    assert "MemoryError" in model.invoke("MemoryError()").error(507)


def test_json_that_input_fn_cannot_parse_is_the_callers_mistake(deploy):
    model = deploy(transform("import json", "return json.loads(json.loads(body))"))
    assert "line 1 column 2" in model.invoke("{oops").error(400)
    assert "JSONDecodeError" in model.invoke('"the handler\'s own second parse"').error(500)


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        ("raise KeyError('age')", "KeyError: 'age'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise ValueError('two\\nlines \\udcff')", "ValueError: two lines \\udcff"),
    ],
)
def test_a_crash_gives_its_message_and_logs_its_traceback(deploy, endpoint, crash, message):
    model = deploy(transform(f"if body == '1': {crash}", "return body"))
    reply = model.invoke("1")
    request_id = reply.headers["X-Request-Id"]
    assert reply.status == 500
    assert json.loads(reply.body) == {"error": message, "requestId": request_id}
    assert f"Request {request_id} failed\nTraceback" in endpoint.log()
    assert model.invoke("2").json() == 2


def test_a_handler_cannot_break_the_response(deploy):
    model = deploy(transform("eval(body)", "return '1'"))
    split = model.invoke("context.set_response_header(0, 'A', 'b\\r\\nSet-Cookie: c')")
    assert "one line" in split.error(500)
    assert split.headers["Set-Cookie"] is None
    assert model.invoke("context.set_response_header(0, 'Content-Length', 9)").json() == 1
    assert "from 200 to 599" in model.invoke("context.set_response_status(99)").error(500)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import no_such_package", "No module named 'no_such_package'"),
        ("def model_fn(:", "SyntaxError"),
        ("import sys; sys.exit('no weights')", "no weights"),
        ("def model_fn(): pass", "Define it as model_fn(model_dir)"),
        (NO_MODEL + "def input_fn(a, b, c, d): pass", "input_fn(body, content_type)"),
        (NO_MODEL + "predict_fn = 3", "predict_fn cannot be called"),
        (NO_MODEL, "model_fn returned NoneType"),
        (transform("pass") + "def input_fn(a, b): pass", "both transform_fn and input_fn"),
    ],
)
def test_a_broken_script_is_never_taken_for_an_absent_one(stage, saved, script, message):
    model = stage({"code/inference.py": script, "model.pt": saved["script"]})
    assert message in model.load().error(500)


def test_a_dangling_link_is_a_broken_script(stage, saved):
    model = stage({"model.pt": saved["script"]})
    (model.folder / "inference.py").symlink_to("gone.py")
    assert "inference.py" in model.load().error(500)


def test_a_users_loader_beats_the_default_one(deploy, saved):
    script = "def model_fn(model_dir): return lambda data: data * 10"
    model = deploy({"code/inference.py": script, "model.pt": saved["script"]})
    assert model.invoke([[1, 2]]).json() == [[10, 20]]


def test_a_script_is_imported_as_a_module_with_no_arguments(deploy):
    script = """
        import argparse, pickle
        arguments = argparse.ArgumentParser().parse_args()
        class Net:
            def __call__(self, data): return __name__
        def model_fn(model_dir): return pickle.loads(pickle.dumps(Net()))
    """
    assert deploy({"inference.py": script}).invoke([1]).json() == "inference"
    assert deploy({"code/inference/__init__.py": script}).invoke([1]).json() == "inference"


def test_a_class_that_the_script_pickled_in_training_is_found(stage):
    script = """
        import pickle
        def double(data): return 2 * data
        class Path:
            def __call__(self, data): return self.function(data)
        def model_fn(model_dir): return pickle.load(open(f"{model_dir}/model.pkl", "rb"))
        if __name__ == "__main__":
            model = Path()
            model.function = double
            pickle.dump(model, open("model.pkl", "wb"))
    """
    model = stage({"inference.py": script})
    subprocess.run([sys.executable, "inference.py"], cwd=model.folder, check=True)
    model.load().json()
    assert model.invoke([4]).json() == [8]


def test_a_failed_request_lets_go_of_its_tensors_at_once(deploy):
    model = deploy("""
import gc, weakref, torch
gc.disable()
made = []

def model_fn(model_dir):
    def model(x):
        if x.item():
            made.append(weakref.ref(activations := torch.ones(3)))
            raise RuntimeError("size mismatch" if x.item() == 1 else "out of luck")
        return [reference() is None for reference in made]
    return model
""")
    assert [model.invoke([number]).status for number in (1, 2)] == [400, 500]
    assert model.invoke([0]).json() == [True, True]


def test_an_exception_that_cannot_be_changed_is_an_ordinary_failure(deploy):
    model = deploy("""
import dataclasses

@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    reason: str

def model_fn(model_dir): pass
def predict_fn(data, model): raise Frozen("cold")
""")
    assert model.invoke([1]).error(500) == "Frozen: cold"
