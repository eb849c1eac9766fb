"""Requests that wait together share one call of the model, and keep their own answers."""

import io
import json

import numpy as np
import pytest

from support.endpoints import GATED, LocalEndpoint

NPY = "application/x-npy"


@pytest.fixture(scope="module")
def endpoint(runtime, tmp_path_factory):
    env = {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_TS_BATCH_SIZE": 4,
        "SAGEMAKER_MAX_PAYLOAD_IN_MB": 1,
        "SAGEDOCK_PRELOAD": "none",
    }
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("batching"), env) as shared:
        yield shared.ready()


def network(expression, more=""):
    """Default hooks around a model that notes the shape of each input."""
    return f"""{GATED}
import torch

def model_fn(model_dir):
    def model(x):
        note(list(x.shape))
        return {expression}
    return model
{more}"""


BATCHED = f"""{GATED}
def model_fn(model_dir): pass
def input_fn(body, content_type): return json.loads(body)
def output_fn(prediction, accept, context): return [prediction, context.get_request_id()]

def predict_fn(expressions, model, context):
    note(expressions)
    scopes = [{{"context": context, "i": i}} for i in range(len(expressions))]
    return [eval(text, globals(), scope) for text, scope in zip(expressions, scopes)]

predict_fn.batched = True
"""
TORCHSERVE = f"""{GATED}
def handle(batch, context):
    if batch is None:
        return
    words = [request["body"].decode() for request in batch]
    note(words)
    for index, word in enumerate(words):
        context.set_response_header(index, "X-Word", word)
    if "bad" in words:
        context.set_all_response_status(418)
        raise ValueError("a bad word")
    return [[word, context.system_properties["batch_size"]] for word in words]
"""


def answers(replies):
    return [reply.json() for reply in replies]


def test_the_default_hooks_join_rows_and_cut_the_result_apart(deploy):
    model = deploy(network("{'twice': 2 * x, 'parts': (x[:, 0], x[:, 1])}"))
    bodies = [[[n, 1], [n, 2], [n, 3]][: 2 + n % 2] for n in range(6)]
    expected = [
        {"twice": (2 * np.array(body)).tolist(), "parts": np.array(body).T.tolist()}
        for body in bodies
    ]
    assert answers(model.together([[0, 0]], bodies)) == expected
    alone, trusted = [[2, 2], [3, 2], [2, 2], [3, 2]], [5, 2]
    assert (model.notes()[:4], model.notes()[-1]) == (alone, trusted)
    assert model.metric("sagedock_batch_size_count") == 3
    assert model.metric("sagedock_batch_size_sum") == 7


def test_a_bad_request_fails_alone(deploy):
    model = deploy(network("torch.tensor([5, 6, 7])[x.long()]"))
    for _ in ("on trial", "trusted"):
        replies = model.together([[0]], [[[0]], "[[", [[9]], [[2]]])
        assert [reply.status for reply in replies] == [200, 400, 500, 200]
        assert answers([replies[0], replies[3]]) == [[[5]], [[7]]]
        assert answers(model.together([[0]], [[[1]], [[2]]])) == [[[6]], [[7]]]
    assert model.notes() == [[2, 1]]


def test_other_shapes_and_types_are_not_joined(deploy):
    model = deploy(network("x + 1"))
    integers = io.BytesIO()
    np.save(integers, np.array([[2**40]]))
    replies = model.together([[0]], [[[1]], [[1, 2]], (integers.getvalue(), NPY), 5])
    assert answers(replies) == [[[2]], [[2, 3]], [[2**40 + 1]], 6]
    assert len(model.notes()) == 4


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x - x.mean(0)", [[[0, 0]], [[0, 0]]]),
        ("x.squeeze()", [[1, 2], [5, 8]]),
        ("x.sum()", [3, 13]),
        ("x.T", [[[1], [2]], [[5], [8]]]),
        ("x.tolist()", [[[1, 2]], [[5, 8]]]),
        ("globals().setdefault('kept', torch.zeros(1, 2)).copy_(x)", [[[1, 2]], [[5, 8]]]),
        ("x.mul_(2).cumsum(0)", [[[2, 4]], [[10, 16]]]),
    ],
)
def test_a_model_whose_rows_are_not_apart_is_found_out(deploy, endpoint, expression, expected):
    model = deploy(network(expression))
    warnings = endpoint.log().count("are run one by one")
    for _ in ("on trial", "refused"):
        assert answers(model.together([[0, 0]], [[[1, 2]], [[5, 8]]])) == expected
    assert model.notes() == [[1, 2], [1, 2]]
    assert endpoint.log().count("are run one by one") == warnings + 1


@pytest.mark.parametrize("same", [[[1, 2]], [[0, 0]]])
def test_identical_requests_make_a_trial(deploy, same):
    model = deploy(network("2 * x + 1"))
    for _ in ("on trial", "trusted"):
        expected = [(2 * np.array(same) + 1).tolist()] * 2
        assert answers(model.together([[1]], [same, same])) == expected
    assert model.notes() == [[2, 2]]


@pytest.mark.parametrize(
    ("expression", "same", "other", "expected"),
    [
        ("x / x.max()", [[1, 2]], [[50, 100]], [[[0.5, 1]], [[0.5, 1]]]),
        ("x - x.mean(0)", [[0, 0]], [[4, 4]], [[[0, 0]], [[0, 0]]]),
        ("x.flip(0)", [[1, 1]], [[2, 3]], [[[1, 1]], [[2, 3]]]),
        ("(x.flip(0) > 9).float()", [[1, 1]], [[10, 10]], [[[0, 0]], [[1, 1]]]),
    ],
)
def test_identical_requests_never_vouch_for_a_model_that_mixes_rows(
    deploy, expression, same, other, expected
):
    model = deploy(network(expression))
    assert answers(model.together([[1]], [same, same])) == [expected[0]] * 2
    assert answers(model.together([[1]], [same, other])) == expected


@pytest.mark.parametrize(
    ("expression", "usual", "hostile"),
    [
        ("x / 255 if x.max() > 1 else x", 0.5, 200),
        ("x / 255 if x.max() > 1 else x", 200, 0.5),
        ("x + 1 if x.max() > 1e4 else x", 3, 1e5),
        ("x + 1 if x.min() < 0 else x", 3, -1),
        ("x + 1 if (x == 0).any() else x", 3, 0),
        ("x + 1 if ((0 < x) & (x < 1e-4)).any() else x", 3, 1e-5),
        ("(x + x.isnan().any()).nan_to_num()", 3, np.nan),
        ("1000 + x.clamp(0, 1) + x.clamp(0, 1).mean()", 1, 0),
    ],
)
def test_a_callers_values_never_change_anothers_answer(deploy, expression, usual, hostile):
    def body(value):
        np.save(file := io.BytesIO(), np.float32([[value]]))
        return file.getvalue(), NPY

    model = deploy(network(expression))
    model.together([[1, 1]], [body(usual), body(usual * 1.01)])
    bodies = [body(usual), body(hostile)]
    alone = [model.invoke(*each).json() for each in bodies]
    assert answers(model.together([[1, 1]], bodies)) == alone


def test_a_trial_that_kills_its_worker_is_not_repeated(deploy, endpoint):
    model = deploy(network("os._exit(3) if x.max() > 99 else 2 * x"))
    for _ in "abc":
        assert answers(model.together([[0]], [[[1]], [[2]]])) == [[[2]], [[4]]]
    assert model.metric("sagedock_worker_restarts_total") == 1


def test_a_hook_may_return_the_same_object_each_time(deploy):
    hook = "kept = {}\ndef output_fn(value, accept): return kept.update(value=value) or kept"
    replies = deploy(BATCHED + hook).together('"0"', ['"1"', '"2"'])
    assert answers(replies) == [{"value": 1}, {"value": 2}]


def test_a_marked_predict_fn_sees_the_whole_batch(deploy):
    model = deploy(BATCHED)
    expressions = ["1", "context.get_request_id(i)", "ValueError('not this one')", "4", "5"]
    replies = model.together('"0"', list(map(json.dumps, expressions)))
    ids = [reply.headers["X-Request-Id"] for reply in replies]
    assert model.notes() == [expressions[:4], expressions[4:]]
    assert "not this one" in replies.pop(2).error(500)
    assert answers(replies) == [[1, ids[0]], [ids[1], ids[1]], [4, ids[3]], [5, ids[4]]]


@pytest.mark.parametrize(
    ("culprit", "cause"), [("1 / 0", "ZeroDivisionError"), ("os._exit(3)", "exited with code 3")]
)
def test_a_batch_that_fails_is_run_again_one_by_one(deploy, culprit, cause):
    model = deploy(BATCHED)
    first, failed, last = model.together('"0"', list(map(json.dumps, ["1", culprit, "3"])))
    assert cause in failed.error(500)
    assert (first.json()[0], last.json()[0]) == (1, 3)
    assert model.notes() == [["1", culprit, "3"], ["1"], [culprit], ["3"]]


def test_a_batch_is_no_larger_than_one_body_may_be(deploy):
    model = deploy(BATCHED)
    model.together('"0"', [f'"{number}"'.ljust(400_000) for number in range(4)])
    assert model.notes() == [["0", "1"], ["2", "3"]]


@pytest.mark.parametrize(
    "hook",
    [
        "def input_fn(body, content_type): return torch.tensor(json.loads(body))",
        "def predict_fn(data, model): return model(data)",
        "def output_fn(prediction, accept): return prediction.tolist()",
    ],
)
def test_hooks_are_not_batched_unless_they_ask(deploy, endpoint, hook):
    model = deploy(network("x", hook))
    assert answers(model.together([[0]], [[[1]], [[2]]])) == [[[1]], [[2]]]
    assert model.metric("sagedock_batch_size_count") == 3
    assert f"Model '{model.name}' is not batched" in endpoint.log()


def test_a_torchserve_handler_gets_a_list(deploy):
    manifest = json.dumps({"model": {"handler": "words.py"}})
    model = deploy({"words.py": TORCHSERVE, "MAR-INF/MANIFEST.json": manifest})
    replies = model.together("first", ["a", ("b", "text/plain"), "c", "d", "bad", "e"])
    assert model.notes() == [["a", "c", "d"], ["b"], ["bad", "e"], ["bad"], ["e"]]
    assert "a bad word" in replies.pop(4).error(500)
    assert answers(replies) == [[word, 4] for word in "abcde"]
    assert [reply.headers["X-Word"] for reply in replies] == list("abcde")


def test_the_streams_of_a_batch_take_turns(deploy):
    hook = """
def output_fn(prediction, accept):
    for part in prediction:
        note(part)
        yield part
"""
    model = deploy(BATCHED + hook)
    replies = model.together('"[0]"', ['"[1, 2, 3]"', '"[7, 8, 9]"'])
    assert [reply.body for reply in replies] == [b"1\n2\n3\n", b"7\n8\n9\n"]
    assert model.notes()[-6:] == [1, 7, 2, 8, 3, 9]


@pytest.mark.slow
def test_a_request_that_hangs_its_batch_fails_alone(single):
    settings = {"SAGEMAKER_TS_BATCH_SIZE": 4, "SAGEMAKER_MODEL_SERVER_TIMEOUT": 5}
    with single(BATCHED, **settings) as endpoint:
        parameters = endpoint.ready().request("GET", "/execution-parameters").json()
        assert parameters["MaxConcurrentTransforms"] == 4
        hung, other = endpoint.together(
            '"0"', ['"time.sleep(999)"', '"2"'], endpoint.base / "model"
        )
        assert "SAGEMAKER_MODEL_SERVER_TIMEOUT" in hung.error(504)
        assert other.json()[0] == 2
