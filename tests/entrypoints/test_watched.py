"""The bundled classifiers save tensors when the job has a hook config."""

import json
import re
import subprocess

import pytest

import sagedock as api
from sagedock.images.prefix import ensure_prefix
from support.datasets import write_fashion_subset

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

READ_LOSSES = """
import json, sys
from smdebug import modes
from smdebug.trials import create_trial
trial = create_trial(sys.argv[1])
[loss] = map(trial.tensor, trial.tensor_names(collection="losses"))
print(json.dumps({
    mode.name: [value.item() for value in loss.values(mode).values()]
    for mode in (modes.TRAIN, modes.EVAL)
}))
"""


@pytest.fixture(scope="module")
def data(fashion_mnist, tmp_path_factory):
    return write_fashion_subset(fashion_mnist, tmp_path_factory.mktemp("rules") / "data")


@pytest.mark.parametrize("framework", ["pytorch", "tensorflow"])
def test_a_healthy_run_saves_what_the_rules_need(framework, data, runtime, tmp_path):
    ensure_prefix(framework)
    job = api.TrainingJob(
        framework=framework,
        runner="process",
        channels={"train": data},
        hyperparameters={"epochs": 2, "batch_size": 64},
        rules=["vanishing_gradient", "exploding_tensor", "overtraining"],
        stop_on_rule=True,
        jobs_folder=tmp_path,
    )
    result = api.train(job)
    assert (result.status, result.reason) == ("Completed", "")
    lines = (result.folder.path / "verdicts.jsonl").read_text().splitlines()
    verdicts = {verdict["rule"]: verdict["status"] for verdict in map(json.loads, lines)}
    assert verdicts["vanishing_gradient"] == verdicts["exploding_tensor"] == "passed"

    reader = [runtime.bin / "python", "-c", READ_LOSSES, result.folder.tensors]
    output = subprocess.check_output(reader, env=runtime.environment, text=True)
    losses = json.loads(output.splitlines()[-1])
    logged = re.findall(r"(?:validation|test)_loss=([0-9.]+)", result.folder.log.read_text())
    assert losses["EVAL"] == pytest.approx([float(text) for text in logged], abs=1e-3)
    assert losses["TRAIN"][-1] < losses["TRAIN"][0] / 2
