"""Pruning's settings, and its surgery and ranking against plain PyTorch."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest
from common.errors import InputError

pytestmark = pytest.mark.rarely_changed

PROGRAM = Path(__file__).parents[2] / "entrypoints/pytorch/pruning"

# The oracle multiplies each group's channels by a gate, per image. A gate of 0 removes a filter,
# and the loss's gradient at a gate of 1 is the first-order effect of doing so.
COMPARE = """
import copy, json, sys
import numpy as np, torch
from common.dataset import Split
from common.pixels import Shape
from model import Classifier
from ranking import IMAGES_PER_STEP, taylor_importance
from surgery import find_groups, without

def gated(model, gates):
    model = copy.deepcopy(model)
    for group, gate in gates.items():
        for outlet in group.outlets:
            model.get_submodule(outlet).register_forward_hook(
                lambda _, __, out, gate=gate: out * gate.view(*gate.shape, *[1] * (out.ndim - 2))
            )
    return model

def compare(residual):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    count = IMAGES_PER_STEP + 7
    sample = Split(random.integers(0, 256, (count, 9, 13, 3), np.uint8), np.arange(count) % 3)
    model = Classifier(Shape(9, 13, 3), list("abc"), residual, [(4, 5), (6, 7)], 8, 128.0, 20.0)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.uniform_(parameter, 0.2, 1)
    scores = model.score(sample.images)
    groups = find_groups(model)
    found = {"groups": [[group.outlets, group.width] for group in groups], "cuts": []}

    for count_left in (3, 1):
        gone = {group: random.permutation(group.width)[count_left:].tolist() for group in groups}
        gates = {g: torch.ones(1, g.width).index_fill(1, torch.tensor(gone[g]), 0) for g in groups}
        smaller = without(model, gone)
        cut = smaller.score(sample.images)
        found["cuts"].append({
            "widths": [group.width for group in find_groups(smaller)],
            "error": float((cut - gated(model, gates).score(sample.images)).abs().max()),
            "change": float((cut - scores).abs().max()),
        })

    expected = {group: 0 for group in groups}
    for batch in (sample[:IMAGES_PER_STEP], sample[IMAGES_PER_STEP:]):
        gates = {g: torch.ones(len(batch), g.width, requires_grad=True) for g in groups}
        logits = gated(model, gates).train()(torch.tensor(batch.images))
        labels = torch.tensor(batch.labels)
        torch.nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
        expected = {group: expected[group] + gates[group].grad.abs().sum(0) for group in groups}
    importance = taylor_importance(model, groups, sample)
    found["importance"] = [value for group in groups for value in importance[group].tolist()]
    found["expected"] = [value for group in groups for value in expected[group].tolist()]
    found["original_intact"] = torch.equal(scores, model.score(sample.images))
    return found

with open(sys.argv[1], "w") as file:
    json.dump({"plain": compare(False), "residual": compare(True)}, file)
"""


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def compared(runtime, scratch, tmp_path_factory):
    result = tmp_path_factory.mktemp("result") / "result.json"
    environment = runtime.environment | {"OMP_NUM_THREADS": "1", "TMPDIR": str(scratch)}
    command = [runtime.bin / "python", "-c", COMPARE, result]
    subprocess.run(command, cwd=PROGRAM, env=environment, check=True)
    return json.loads(result.read_text())


@pytest.fixture(params=["plain", "residual"])
def found(compared, request):
    return compared[request.param]


@pytest.mark.slow
def test_layers_joined_by_a_shortcut_form_one_group(compared):
    assert [len(outlets) for outlets, _ in compared["plain"]["groups"]] == [1] * 5
    assert compared["residual"]["groups"] == [
        [["dense"], 8],
        [["stages.0.first.1", "stages.0.third.1"], 4],
        [["stages.0.second.1"], 5],
        [["stages.1.first.1", "stages.1.third.1"], 6],
        [["stages.1.second.1"], 7],
    ]


@pytest.mark.slow
def test_removing_filters_is_the_same_as_zeroing_them(found):
    assert [cut["widths"] for cut in found["cuts"]] == [[3] * 5, [1] * 5]
    for cut in found["cuts"]:
        assert cut["error"] < 1e-5
        assert cut["change"] > 0.01


@pytest.mark.slow
def test_the_saved_tensors_give_the_gradient_at_a_gate(found):
    assert found["importance"] == pytest.approx(found["expected"], rel=1e-3, abs=1e-5)
    assert len(set(found["expected"])) > 20


@pytest.mark.slow
def test_ranking_and_surgery_leave_no_trace(found, scratch):
    assert found["original_intact"]
    assert list(scratch.glob("ranking-*")) == []


def read_settings(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["train.py", *arguments])
    return runpy.run_path(str(PROGRAM / "settings.py"))["read_settings"]()


def test_settings_as_people_type_them(monkeypatch):
    settings = read_settings(monkeypatch, "--network", "Residual ", "--rounds", "0.0")
    assert (settings.network, settings.rounds) == ("residual", 0)


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("network", "resnet", "plain or residual"),
        ("ranking", "l1", "taylor or random"),
        ("rounds", "-1", "a whole number from 0 up"),
        ("rounds", "many", "a whole number from 0 up"),
        ("accuracy_floor", "90", "between 0 and 1"),
        ("prune-fraction", "1", "between 0 and 1"),
    ],
)
def test_a_bad_setting_names_the_fix(monkeypatch, name, value, fix):
    with pytest.raises(InputError, match=f"{name}.*{value}.*{fix}"):
        read_settings(monkeypatch, f"--{name}", value)
