"""The same models and requests, under the real toolkit's handler and under `serve`."""

import io
import json
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.aws_libraries import run_with_huggingface_toolkit
from support.files import write_tree
from support.tiny_transformers import TASKS

pytestmark = pytest.mark.slow
JSON, CSV = "application/json", "text/csv"


def request(inputs, accept=None, **parameters):
    body = {"inputs": inputs} | ({"parameters": parameters} if parameters else {})
    return json.dumps(body).encode(), JSON, accept


def picture(kind):
    saved = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(saved, kind)
    return saved.getvalue(), f"image/{kind}", None


def speech():
    saved = io.BytesIO()
    with wave.open(saved, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).integers(-9999, 9999, 2000, "<i2").tobytes())
    return saved.getvalue()


EMBEDDER = """
    from sagemaker_huggingface_inference_toolkit.transformers_utils import get_pipeline
    def model_fn(model_dir): return get_pipeline("feature-extraction", -1, model_dir)
"""
# Answers with what each hook received.
STEPS = """
    import os
    from sagemaker_huggingface_inference_toolkit import content_types, decoder_encoder
    def model_fn(model_dir, context):
        return [sorted(os.listdir(model_dir)), context.system_properties["gpu_id"]]
    def input_fn(body, content_type):
        is_text = content_type in content_types.UTF8_TYPES
        return [type(body).__name__, content_type, is_text and decoder_encoder.decode(body, content_type)]
    def predict_fn(data, model, context): return [*data, model]
    def output_fn(prediction, accept): return decoder_encoder.encode([*prediction, accept])
"""  # noqa: E501
# Returns or raises what the request says.
WHOLE = """
    def model_fn(model_dir): return None
    def transform_fn(model, body, content_type, accept): return eval(body)
"""
PREDICTOR = """
    import datetime, numpy, torch
    from PIL import Image
    def model_fn(model_dir): return None
    def predict_fn(data, model): return eval(data["inputs"])
"""
PIPELINE_USER = """
    import os
    def predict_fn(data, model): return {os.environ["HF_TASK"]: model(data.pop("inputs"))}
"""
QUESTION = {"question": "who lives in paris?", "context": "anna lives in paris. a good film."}
# Each is a tiny model, a script, the requests that succeed and those that fail.
CASES = {
    "classification": (
        "classifier",
        None,
        [
            request("good film"),
            request(["good film", "bad é"], CSV),
            request("a film", top_k=None),
            request({"text": "good", "text_pair": "bad"}),
            request("good " * 600, truncation=True),
            (b'{"text": "a bad film"}', JSON, JSON),
            ('inputs\r\ngood film\r\n"bad, é"\r\n'.encode(), CSV, JSON),
        ],
        [
            request("good " * 600),
            request("good", "text/html"),
            (b"{", JSON, None),
            (b'["good"]', JSON, None),
            (b"good film\nbad film", CSV, None),
            (b"<a/>", "text/xml", None),
        ],
    ),
    "token classification": (
        "tagger",
        None,
        [request("anna lives in paris"), request("anna lives", CSV, aggregation_strategy="simple")],
        [request("anna", aggregation_strategy="none of them")],
    ),
    "question answering": (
        "answerer",
        None,
        [
            request(QUESTION),
            request(QUESTION, top_k=2),
            (json.dumps(QUESTION).encode(), JSON, None),
            (b"question,context\nwho?,anna lives\nwho lives?,a good film\n", CSV, CSV),
        ],
        [request("who?")],
    ),
    "embeddings": (
        "embedder",
        EMBEDDER,
        [request("good"), request(["a", "a film"]), request("good", "application/x-npy")],
        [],
    ),
    "generation": (
        "generator",
        None,
        [
            request("Once", do_sample=False, max_new_tokens=8),
            request(["a", "é"], do_sample=False, max_new_tokens=3, return_full_text=False),
        ],
        [request("Once", no_such_parameter=1)],
    ),
    "a picture": (
        "viewer",
        None,
        [picture("png"), picture("jpeg"), (picture("bmp")[0], "image/x-image", CSV)],
        [(b"no picture", "image/png", None)],
    ),
    "speech": (
        "listener",
        None,
        [(speech(), "audio/wave", None), (speech(), "audio/x-audio", JSON)],
        [(b"no sound", "audio/x-flac", None)],
    ),
    "only predict_fn": ("classifier", PIPELINE_USER, [request("good")], [(b"{}", JSON, None)]),
    "what hooks get": (
        None,
        STEPS,
        [request("é"), (b"inputs\na", CSV, CSV), (b"\xff", "a/b", "c/d"), picture("png")],
        [(b"a\nb", CSV, None)],
    ),
    "what hooks return": (
        None,
        WHOLE,
        [
            (result.encode(), CSV, None)
            for result in ("'é'", "b'\\xff'", "{'a': ['é', 1]}", "'[1]', 'text/csv'", "None")
        ],
        [(b"1 / 0", CSV, None)],
    ),
    "what predictions become": (
        None,
        PREDICTOR,
        [
            request("[numpy.float32(0.1), numpy.int64(2), numpy.eye(2), torch.ones(2) / 3]"),
            request("{'at': datetime.datetime(2020, 1, 2), 'é': Image.new('RGB', (2, 2))}"),
            request("Image.new('RGB', (2, 2))", "image/jpeg"),
            request("Image.new('RGB', (2, 2))", "image/x-image"),
        ],
        [request("float('nan')"), request("[1, 2]", CSV), request("object()")],
    ),
}


@pytest.fixture(scope="session")
def theirs(row, runtime, files_of, tmp_path_factory):
    """Each case's folder, and the toolkit's replies."""
    store, orders = tmp_path_factory.mktemp("store"), {}
    for case, (model, script, good, bad) in CASES.items():
        if (row, model) != ("current", "answerer"):
            files = files_of(model, script) if model else {"code/inference.py": script}
            # The toolkit cannot tell these tasks from the architecture.
            task = TASKS[model] if model in ("viewer", "listener") else None
            sent = [(body.decode("latin-1"), *types) for body, *types in good + bad]
            orders[case] = str(write_tree(store / case, files)), task, sent
    program, given = Path(__file__).with_name("toolkit.py"), json.dumps(list(orders.values()))
    replies = json.loads(run_with_huggingface_toolkit(runtime, "-B", program, input=given))
    return store, dict(zip(orders, replies, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_callers_get_the_toolkits_bytes(endpoint, theirs, stage, files_of, case):
    store, replies = theirs
    model, _, good, bad = CASES[case]
    if case not in replies:
        assert "--framework-version 4.49" in stage(files_of(model)).load().error(500)
        return
    endpoint.load(case, store / case).json()
    ours = [endpoint.invoke(*sent, model=case) for sent in good + bad]
    endpoint.unload(case)
    assert [each[0] for each in replies[case]] == [200] * len(good) + [400] * len(bad), replies[
        case
    ]
    for reply, (status, kind, body) in zip(ours, replies[case], strict=True):
        assert reply.status == status, reply.body
        if status == 200:
            assert (reply.headers["Content-Type"], reply.body) == (kind, body.encode("latin-1"))
