"""A hook that yields is heard as it goes, and only for as long as somebody listens."""

import http.client
import json
import time

import pytest

from support.endpoints import PUPPET
from support.waiting import wait_until

# Each request is a list of expressions, whose values are the chunks.
STREAMER = f"""{PUPPET}
from sagemaker_inference.errors import GenericInferenceToolkitError

def refuse(status):
    raise GenericInferenceToolkitError(status, "not today")

def transform_fn(model, body, content_type, accept, context):
    def chunks():
        made = 0
        try:
            for expression in json.loads(body):
                yield eval(expression, globals(), {{"context": context}})
                made += 1
                pathlib.Path("made").write_text(str(made))
        finally:
            pathlib.Path("closed").touch()
    return chunks(), "text/event-stream"
"""


def begin(model, expressions):
    connection = model.endpoint.connect()
    connection.request("POST", f"/models/{model.name}/invoke", json.dumps(expressions))
    return connection, connection.getresponse()


def test_chunks_arrive_as_they_are_made(deploy, tmp_path):
    model = deploy(STREAMER)
    first = "context.set_response_header(0, 'X-Early', 'yes') or 'é'"
    connection, reply = begin(model, [first, f"wait('{tmp_path}/go') or b'two'", "''", "{'n': 3}"])
    assert reply.read1() == "é".encode()
    (tmp_path / "go").touch()
    assert reply.read() == b'two{"n":3}\n'
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert (reply.headers["Content-Type"], reply.headers["X-Early"]) == ("text/event-stream", "yes")
    connection.request("GET", "/ping")
    assert connection.getresponse().status == 200
    assert model.invoke([]).body == b""


def test_a_failure_before_the_first_chunk_has_its_status(deploy):
    assert deploy(STREAMER).invoke(["refuse(429)"]).error(429) == "not today"


@pytest.mark.parametrize("failure", ["1 / 0", "os._exit(1)", "b'x' * 2**21"])
def test_a_later_failure_cuts_the_reply_short(deploy, endpoint, failure):
    model = deploy(STREAMER)
    _, reply = begin(model, ["'one'", failure, "'never'"])
    with pytest.raises(http.client.IncompleteRead) as cut:
        reply.read()
    assert cut.value.partial == b"one"
    wait_until(lambda: model.metric("sagedock_requests_total", status="500"), "its count")
    assert model.invoke(["'again'"]).body == b"again"
    assert " asyncio: " not in endpoint.log()


def test_the_hook_stops_when_the_caller_leaves(deploy, tmp_path):
    model = deploy(STREAMER)
    pid = model.invoke(["str(os.getpid())"]).body
    (model.folder / "closed").unlink()
    connection, _ = begin(model, ["'one'", *["time.sleep(0.1) or ''"] * 5000])
    connection.close()
    wait_until((model.folder / "closed").exists, "the generator to be closed")
    assert model.invoke(["str(os.getpid())"]).body == pid
    assert model.metric("sagedock_requests_total", status="499") == 1


def test_a_caller_who_does_not_read_holds_the_hook_back(deploy):
    model = deploy(STREAMER)
    (model.folder / "made").touch()
    _, reply = begin(model, [f"bytes([{number}]) * 2**20" for number in range(100)])
    taken = 0
    while chunk := reply.read(2**20):
        assert chunk == bytes([taken]) * 2**20
        taken += 1
        # Each ping gives the worker time to run ahead, if nothing holds it.
        assert model.endpoint.ping() == model.endpoint.ping() == 200
        assert int((model.folder / "made").read_text() or 0) < taken + 45
    assert taken == 100


def test_a_predict_fn_that_yields_goes_through_the_default_encoder(deploy):
    model = deploy("def model_fn(folder): pass\ndef predict_fn(data, model): yield from data")
    assert model.invoke([[1, 2], [3, 4]]).body == b"[1.0,2.0]\n[3.0,4.0]\n"
    assert model.invoke([[[1, 2]], [[3, 4]]], accept="text/csv").body == b"1.0,2.0\n3.0,4.0\n"


def test_an_output_fn_that_yields_can_still_refuse_a_type(deploy):
    model = deploy("""
from sagemaker_inference.errors import UnsupportedFormatError

def model_fn(model_dir): return lambda data: data

def output_fn(prediction, accept):
    if accept != "text/plain":
        raise UnsupportedFormatError(accept)
    yield from "ab"
""")
    reply = model.invoke([1], accept="text/html, text/plain;q=0.5")
    assert (reply.body, reply.headers["Content-Type"]) == (b"ab", "text/plain")
    assert model.invoke([1], accept="text/html").status == 406


@pytest.mark.slow
def test_the_timeout_is_for_each_chunk(single):
    """Each chunk is its own time. However slow the machine, only a long silence may cut it."""
    with single(STREAMER, SAGEMAKER_MODEL_SERVER_TIMEOUT=1) as endpoint:
        steady = ["time.sleep(0.1) or f'{time.monotonic()} '"] * 20
        endpoint.ready()
        heard = [time.monotonic()]
        try:
            endpoint.invoke([*steady, "time.sleep(999)"]).error(504)
        except http.client.IncompleteRead as cut:
            heard += map(float, cut.partial.split())
        assert time.monotonic() - heard[-1] >= 1
        wait_until(lambda: "POST /invocations 504" in endpoint.log(), "the line in the log")


def test_the_default_encoder_streams_text_and_events(deploy):
    model = deploy("""
        def model_fn(model_dir): pass
        def predict_fn(data, model): yield from ("Hel", "lo\\nyou", {"done": True})
    """)
    for accept, body in {
        "text/plain": b'Hello\nyou{"done":true}\n',
        "text/event-stream": b'data: Hel\n\ndata: lo\ndata: you\n\ndata: {"done":true}\n\n',
        "application/jsonlines": b'"Hel"\n"lo\\nyou"\n{"done":true}\n',
    }.items():
        reply = model.invoke([1], accept=accept)
        assert (reply.body, reply.headers["Content-Type"]) == (body, accept)
