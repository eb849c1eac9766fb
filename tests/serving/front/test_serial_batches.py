"""Quick requests are given to a worker several at a time, and none suffers for it."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagedock_serving.front.assignment import START_WINDOW_SECONDS
from support.endpoints import PUPPET, LocalEndpoint

pytestmark = pytest.mark.slow
WATCHED = f"""{PUPPET}
from sagedock_serving.worker.service import ModelService

def note(name, text):
    with open(name, "a") as notes:
        print(text, file=notes)

def answer_serially(self, batch, front, real=ModelService.answer_serially):
    note("batch", json.dumps([json.loads(request.body) for request in batch.requests]))
    real(self, batch, front)

ModelService.answer_serially = answer_serially

def transform_fn(model, body, content_type, accept):
    note("ran", json.loads(body))
    result = eval(json.loads(body))
    return result if isinstance(result, map) else json.dumps(result)
"""


@pytest.fixture(scope="module")
def endpoint(runtime, tmp_path_factory):
    env = {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_MODEL_SERVER_WORKERS": 2,
        "SAGEDOCK_PRELOAD": "none",
    }
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("batch"), env) as shared:
        yield shared.ready()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def all_at_once(model, expressions):
    """Connections whose requests the front finds waiting together."""
    callers = [model.endpoint.connect() for _ in expressions]
    for caller in callers:
        caller.request("GET", "/ping")
        caller.getresponse().read()
    model.endpoint.signal("SIGSTOP")
    for caller, expression in zip(callers, expressions, strict=True):
        caller.request("POST", f"/models/{model.name}/invoke", json.dumps(expression))
    model.endpoint.signal("SIGCONT")
    return callers


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        ("wait('{gate}')", 200),
        ("map(lambda step: step() or 'x', [int, lambda: wait('{gate}')])", 200),
        ("os._exit(1) or '{gate}'", 500),
    ],
    ids=["stalls", "streams", "dies"],
)
def test_those_behind_a_troublesome_request_go_on_without_it(deploy, tmp_path, trouble, status):
    model = deploy(WATCHED)
    # On a busy machine the worker may seem too slow for a serial batch, so try until one forms.
    for attempt in itertools.count():
        gate = tmp_path / f"gate-{attempt}"
        expressions = [f"[{attempt}, {number}]" for number in range(30)]
        expressions[14 + attempt % 3] = culprit = trouble.format(gate=gate)
        callers = dict(zip(expressions, all_at_once(model, expressions), strict=True))
        troubled = callers.pop(culprit)
        for expression, caller in callers.items():
            assert caller.getresponse().read().decode() == expression
        gate.touch()
        reply = troubled.getresponse()
        assert (reply.status, bool(reply.read())) == (status, True)
        ran = lines(model.folder / "ran")
        assert [ran.count(expression) for expression in expressions] == [1] * 30
        if any(culprit in json.loads(batch)[:-1] for batch in lines(model.folder / "batch")):
            break


def test_requests_that_end_near_the_lease_run_once_each(deploy):
    model, draw = deploy(WATCHED), random.Random(0)
    pauses = [
        draw.uniform(0.5, 1.5) * START_WINDOW_SECONDS * (draw.random() < 0.1) for _ in range(1500)
    ]
    expressions = [f"time.sleep({pause}) or {number}" for number, pause in enumerate(pauses)]
    while not lines(model.folder / "batch"):
        (model.folder / "ran").write_text("")
        with ThreadPoolExecutor(24) as threads:
            replies = list(threads.map(model.evaluate, expressions))
        assert [reply.json() for reply in replies] == list(range(1500))
        assert sorted(lines(model.folder / "ran")) == sorted(expressions)
