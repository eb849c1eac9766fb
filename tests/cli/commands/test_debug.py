"""sagedock train --rule, and sagedock debug."""

import json
import uuid

import pytest

from support.command import files_in, one_line_error, sagedock
from support.containers import docker
from support.files import write_tree
from support.selection import sample_runners

# It learns nothing, and goes on for minutes unless it is stopped.
STUCK = """
import os, signal, sys, time, torch, smdebug.pytorch as smd

stopped = []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
model, criterion = torch.nn.Linear(2, 2), torch.nn.MSELoss()
hook = smd.Hook.create_from_json_file()
hook.register_module(model)
hook.register_loss(criterion)
hook.save_scalar("layers", 1, sm_metric=True)
while not stopped and hook.step < 10_000:
    criterion(model(torch.ones(2)), torch.zeros(2)).backward()
    time.sleep(0.02)
open(os.environ["SM_MODEL_DIR"] + "/saved", "w").write("in time")
"""
OWN_RULE = """
from smdebug.rules import Rule

class Late(Rule):
    def __init__(self, base_trial, after):
        super().__init__(base_trial)
        self.after = int(after)

    def invoke_at_step(self, step):
        return step > self.after
"""


def train(folder, *options):
    return sagedock("train", "train.py", "--name=job", "--jobs-folder=.", *options, cwd=folder)


@pytest.fixture
def image(runner):
    """Not the default name: a version tag, or in Docker a tag of the user's own."""
    if runner == "process":
        yield "sagedock/pytorch-training:2.13.0-py312-cpu"
        return
    name = f"sagedock/pytorch-training:test-{uuid.uuid4().hex[:12]}"
    docker("tag", "sagedock/pytorch-training:cpu", name)
    yield name
    docker("image", "rm", name)


@sample_runners
@pytest.mark.slow
def test_a_rule_stops_the_job_and_debug_finds_the_same_afterwards(runner, image, tmp_path):
    write_tree(tmp_path, {"train.py": STUCK, "rules/own.py": OWN_RULE})
    options = [f"--runner={runner}", f"--image={image}"]
    done = train(tmp_path, *options, "--rule=UnchangedTensor", "--stop-on-rule")
    job = tmp_path / "job"
    record = json.loads((job / "job.json").read_text())
    assert record["status"] == "Stopped", done.stderr
    assert record["reason"].startswith("unchanged_tensor fired: At step 20, Linear_weight")
    assert files_in(job / "model.tar.gz") == {"saved": "in time"}
    [metrics] = job.glob("output/metrics/sagemaker/*.json")
    assert "scalar/layers_GLOBAL" in metrics.read_text()

    rules = ["--rule=unchanged_tensor", "--rule=rules/own.py:Late:after=20"]
    done = sagedock("debug", "job", "--json", *rules, cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    unchanged, late = map(json.loads, done.stdout.splitlines())
    assert [unchanged] == [json.loads((job / "verdicts.jsonl").read_text())]
    assert late["rule"] == "Late"
    assert "Linear_weight" in (job / "report.html").read_text()


@pytest.mark.slow
def test_a_script_with_no_hook_completes_and_its_rule_does_not_pass(runtime, tmp_path):
    write_tree(tmp_path, {"train.py": ""})
    done = train(tmp_path, "--runner=process", "--rule=overfit", "--stop-on-rule")
    assert done.returncode == 0
    assert "overfit not evaluated: No step was saved" in done.stderr
    assert "holds no tensors" in one_line_error(sagedock("debug", tmp_path / "job"))


@pytest.mark.slow
def test_a_hook_config_alone_saves_tensors_and_train_marks_their_end(runtime, tmp_path):
    config = {"LocalPath": "/elsewhere", "CollectionConfigurations": [{"CollectionName": "biases"}]}
    script = STUCK.replace("time.sleep(0.02)", "break")
    write_tree(tmp_path, {"train.py": script, "hook.json": json.dumps(config).encode("utf-16")})
    assert train(tmp_path, "--runner=process", "--hook-config=hook.json").returncode == 0
    [index] = tmp_path.glob("job/tensors/index/*/*.json")
    assert "Linear_bias" in index.read_text()
    assert (tmp_path / "job/tensors/training_job_end.ts").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--rule=overfat", "There is no rule"),
        ("--rule=absent.py:Rule", "There is no file absent.py"),
        ("--stop-on-rule", "no rule to stop on"),
        ("--hook-config=train.py", "Give a JSON file"),
        ("--hook-config=list.json", "is not a hook config"),
    ],
)
def test_bad_options_are_refused_and_leave_no_job(runtime, tmp_path, option, message):
    write_tree(tmp_path, {"train.py": "", "list.json": "[]"})
    done = train(tmp_path, "--runner=process", option)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert not (tmp_path / "job").exists()
