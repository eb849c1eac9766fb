"""An optimized artifact, with its graphs in the executor on a GPU."""

import json

import pytest

import sagedock
from sagedock_contract import archives
from sagedock_serving.front.cards import Cards
from support.files import write_tree
from support.text_network import (
    FILES,
    ONE_LANE,
    SAMPLES,
    SENTENCES,
    ask_all,
    ask_until,
    assert_agree,
    executed,
)

PICTURES = """
import json, torch
from torchvision import models

def model_fn(model_dir):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return models.resnet18(num_classes=3).to(device).eval(), device

def transform_fn(model, body, content_type, accept):
    torch.manual_seed(sum(json.loads(body)))
    with torch.no_grad():
        return json.dumps(model[0](torch.rand(1, 3, 64, 64).to(model[1]))[0].tolist())
"""
WORKERS = {"SAGEMAKER_MODEL_SERVER_WORKERS": "8", **ONE_LANE}


@pytest.fixture
def optimize(options_for, tmp_path):
    """Gives a folder with the plain model, and one with the optimized."""

    def run(files, **more):
        plain, fast = write_tree(tmp_path / "plain", files), tmp_path / "store/fast/model"
        samples = [sagedock.Sample(json.dumps(s).encode(), "application/json") for s in SAMPLES]
        options = options_for("pytorch", "inference") | more
        result = sagedock.optimize(
            plain, tmp_path / "a.tar.gz", samples, engine="pytorch", **options
        )
        assert result.modules[0].joins, result
        archives.unpack(tmp_path / "a.tar.gz", fast)
        return plain, fast

    return run


def answers_of(start, folder):
    return [each.json() for each in ask_all(start("pytorch", folder))]


@pytest.mark.parametrize(
    ("files", "options", "tolerance"),
    [
        (FILES, {}, 1e-4),
        (FILES, {"precision": "bfloat16", "tolerance": 0.05}, 0.05),
        # Both use TF32, with different kernels.
        ({"code/inference.py": PICTURES}, {}, 1e-2),
    ],
    ids=["text", "bfloat16", "pictures"],
)
def test_batches_are_replayed_and_agree(optimize, start, machine, files, options, tolerance):
    plain, fast = optimize(files, **options)
    right, server = answers_of(start, plain), start("pytorch", fast, **WORKERS)
    captured = json.dumps(not machine.is_rehearsal)
    for _ in range(3):
        ask_until(server, right, tolerance, joined="true", captured=captured)


def test_without_capture_it_still_joins(optimize, start):
    plain, fast = optimize(FILES)
    server = start("pytorch", fast, SAGEDOCK_CUDA_GRAPHS="false", **WORKERS)
    ask_until(server, answers_of(start, plain), joined="true")
    assert not executed(server, captured="true")


def test_an_index_outside_its_table_fails_alone(optimize, start):
    plain, fast = optimize(FILES)
    right, server = answers_of(start, plain), start("pytorch", fast, **WORKERS)
    ask_until(server, right, joined="true")
    before = executed(server)
    replies = ask_all(server, [each for good in SENTENCES for each in (good, [*good, 200])])
    assert_agree(replies[::2], right)
    assert {each.status for each in replies[1::2]} == {500}
    assert executed(server) > before + len(SENTENCES) * 0.8


def test_a_graph_that_cannot_be_captured_costs_no_request(optimize, start):
    # Reading a number back from the GPU is refused during a capture.
    handler = FILES["code/inference.py"].replace(
        "x = self.words(ids)", "x = self.words(ids) * self.head[2].bias.gt(-9).all().long().item()"
    )
    plain, fast = optimize({"code/inference.py": handler})
    right, server = answers_of(start, plain), start("pytorch", fast, **WORKERS)
    for _ in range(3):
        ask_until(server, right, joined="true", captured="false")


def test_a_handler_that_needs_cuda_gets_it(optimize, start, machine):
    server = start("pytorch", optimize(FILES)[1], SAGEMAKER_MODEL_SERVER_WORKERS="1")
    assert server.evaluate("torch.cuda.is_available()").json() is False
    reply = server.evaluate("[torch.ones(1).cuda().item(), model['device']]")
    if machine.is_rehearsal:
        assert "CUDA" in reply.error(500)
    else:
        assert reply.json() == [1, "cuda"]


def test_one_more_model_with_the_same_weights_takes_little_of_the_card(optimize, start, tmp_path):
    fast = optimize({"code/inference.py": PICTURES})[1]
    server, free = start("pytorch", tmp_path / "store", True, OMP_NUM_THREADS="1"), []
    for name in range(2 * len(Cards().read()) or 2):
        server.load(str(name), server.store / fast.relative_to(tmp_path / "store")).json()
        for _ in range(6):
            server.invoke([1], model=str(name)).json()
        assert executed(server, str(name))
        free.append(sum(card.free for card in Cards().read()))
    assert free[-2] - free[-1] < 150 * 2**20
