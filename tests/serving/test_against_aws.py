"""The same handlers and requests, under AWS's toolkit on real TorchServe and under `serve`.

Each request either gets the same reply from both, or is listed with the row of the docs' table
that says why not.
"""

import io
import json
import re

import numpy as np
import pytest

from support.containers import CHECKOUT
from support.files import write_tree
from support.torchserve import TorchServe

pytestmark = pytest.mark.slow
JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"

HANDLERS = {
    # Answers with what each hook received.
    "steps": """
        import json, os
        calls = []
        def pre_model_fn(model_dir): calls.append("pre")
        def model_fn(model_dir, context):
            calls.append([sorted(os.listdir(model_dir)), context.system_properties["gpu_id"]])
            return "the model"
        def model_warmup_fn(model_dir, model): calls.append(model)
        def input_fn(body, content_type):
            return [list(body) if isinstance(body, bytearray) else body, content_type]
        def predict_fn(data, model, context):
            attributes = context.get_request_header(0, "X-Amzn-SageMaker-Custom-Attributes")
            return [*data, model, attributes]
        def output_fn(prediction, accept): return json.dumps([*prediction, accept, calls]), "a/b"
    """,
    # Returns or raises what the request says.
    "whole": """
        import torch
        from sagemaker_inference.errors import GenericInferenceToolkitError, UnsupportedFormatError
        def fail(error): raise error
        def model_fn(model_dir): return None
        def transform_fn(model, body, content_type, accept, context):
            return eval(body if isinstance(body, str) else body.decode())
    """,
    "defaults": """
        import torch
        def model_fn(model_dir):
            model = torch.nn.Linear(2, 2, bias=False)
            model.weight.data = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
            return model
    """,
}


def npy(array):
    body = io.BytesIO()
    np.save(body, array)
    return body.getvalue()


ROWS = np.float32([[3, 1], [5, 2]])
# Each is a handler, a body, its type and the types accepted.
ALIKE = [
    *(("steps", "é,1".encode(), kind, None) for kind in (JSON, CSV, "csv", "text/plain", NPY)),
    ("steps", b"\xff\0", "application/vnd.Own;v=1", None),
    ("steps", b"--Ab\r\n", "application/x-own; boundary=Ab", None),
    *(
        ("steps", b"1", JSON, accept)
        for accept in ("*/*", CSV, "json", f"{JSON};verbose", "Text/CSV; charset=utf-8", "image/*")
    ),
    *(
        ("whole", result.encode(), CSV, "a/b")
        for result in (
            "b'\\xff'",
            "'é'",
            "'1', 'text/x-own'",
            "'1', 'text/x-own', 'more'",
            "{'a': [1, None]}, 'application/json'",
            "[1.5, 'b'], 'application/json'",
            "bytearray(b'1')",
            "context.set_response_status(201, 'Made') or 'made'",
            "context.set_response_header(0, 'X-Amzn-SageMaker-Custom-Attributes', 'back') or '1'",
        )
    ),
    ("whole", b"type(body).__name__", "a/b", "a/b"),
    ("defaults", b"[[3, 1], [5, 2]]", JSON, None),
    ("defaults", b"[3, 1]", JSON, CSV),
    ("defaults", b"3,1\n5,2\n", CSV, CSV),
    ("defaults", b"3.0,\n5.0,2.0\n", CSV, CSV),
    ("defaults", npy(ROWS), NPY, JSON),
]
# By the words with which the row begins.
DIFFERENT = {
    "One row of CSV": [("defaults", b"3,1", CSV, JSON)],
    "`; charset=`": [
        ("steps", b"1", f"{JSON}; charset=utf-8", None),
        ("steps", b"1", "Text/CSV", None),
    ],
    "A byte order mark": [("steps", b"\xef\xbb\xbf1", CSV, None)],
    "`output_fn` gets the raw": [
        ("steps", b"1", JSON, f"{CSV};q=0.1, {JSON}"),
        ("defaults", b"[[3, 1]]", JSON, f"text/plain, {CSV}"),
    ],
    "NPY replies": [("defaults", npy(ROWS), NPY, NPY)],
    "The default hooks": [
        ("defaults", b"[3,1]\n[5,2]", "application/jsonlines", JSON),
        ("defaults", b"a,b\n3,1\n5,2", CSV, JSON),
    ],
    "Bad bodies": [
        ("defaults", b"[1,", JSON, None),
        ("defaults", b"<a/>", "text/xml", None),
        ("defaults", b"[1, 2]", JSON, "text/html"),
        ("whole", b"fail(UnsupportedFormatError(accept))", CSV, "a/b"),
    ],
    "Error replies": [
        ("whole", b"fail(GenericInferenceToolkitError(422, 'no'))", CSV, None),
        ("whole", b"1 / 0", CSV, None),
    ],
    "A generator": [("whole", b"iter('ab')", CSV, "a/b")],
}


@pytest.fixture(scope="module")
def ask(runtime, endpoint, tmp_path_factory):
    """ask(request) gives what AWS's stack answers, and what we do."""
    store = tmp_path_factory.mktemp("store")
    for name, script in HANDLERS.items():
        write_tree(store / name, {"code/inference.py": script, "model.pth": ""})
    with TorchServe(runtime, store, as_on_aws=True) as aws:
        for name in HANDLERS:
            endpoint.load(name, store / name).json()
        aws.ready()
        yield lambda request: [meaning(server, *request) for server in (aws, endpoint)]
    for name in HANDLERS:
        endpoint.unload(name)


def meaning(server, model, body, content_type, accept):
    attributes = "X-Amzn-SageMaker-Custom-Attributes"
    reply = server.invoke(body, content_type, accept, model, {attributes: "sent"})
    kind = reply.headers["Content-Type"]
    content = json.loads(reply.body) if kind == JSON and reply.status == 200 else reply.body
    return reply.status, kind, reply.headers[attributes], content


@pytest.mark.parametrize("sent", ALIKE, ids=repr)
def test_hooks_get_and_callers_receive_what_they_do_on_aws(ask, sent):
    theirs, ours = ask(sent)
    assert ours == theirs
    assert ours[0] < 300


@pytest.mark.parametrize("row", DIFFERENT)
def test_each_difference_is_real_and_in_the_docs(ask, row):
    page = (
        (CHECKOUT / "docs/reference/serving.md").read_text().partition("## Differences from AWS")[2]
    )
    assert re.search(rf"(?m)^\| {re.escape(row)}", page)
    for sent in DIFFERENT[row]:
        theirs, ours = ask(sent)
        assert ours != theirs
        assert row != "Error replies" or ours[0] == theirs[0]
