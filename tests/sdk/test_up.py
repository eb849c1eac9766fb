"""Launchers that were written for AWS, run by `sagedock up -- python launcher.py`."""

import json
import shutil
from pathlib import Path

import pytest

from support.command import sagedock
from support.files import write_tree
from support.sdk import launcher_variables

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
DATA = {
    "numbers/numbers.json": "[1, 2, 4, 8]",
    "batch/rows.csv": "2\n4\n",
    # Each label is twice the feature.
    "line/line.csv": "2,1\n4,2\n6,3\n",
    "line/more.csv": "10,5\n12,6\n",
}


@pytest.fixture
def launch(tmp_path, image_of):
    """Returns the JSON that the launcher leaves, and all that was printed."""
    image_of("tabular", "training")
    shutil.copytree(HERE / "scripts", write_tree(tmp_path, DATA) / "scripts")

    def run(name):
        variables = launcher_variables(name[:2], tmp_path / "bin")
        program = HERE / "cloud" / name
        done = sagedock("up", "--", "python", program, cwd=tmp_path, environment=variables)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return json.loads((tmp_path / "result.json").read_text()), done.stdout + done.stderr

    return run


@pytest.mark.rarely_changed
def test_v2_trains_pytorch_then_deploys_transforms_and_serves_a_store(launch):
    result, printed = launch("v2_pytorch.py")
    answer = [[7.5], [15]]
    assert result == {
        "deployed": answer,
        "transformed": "15.0\n30.0\n",
        "store": {"added.tar.gz": answer},
    }
    assert "stands in for pytorch-training:1.13.1-gpu-py39" in printed
    assert "Billable seconds" in printed


def test_v2_processes_tunes_and_deploys_each_kind_of_endpoint(launch):
    result, printed = launch("v2_sklearn.py")
    assert result["counts"] == [["counted", 3, 2], ["counted", 5], ["counted", 5]]
    alphas, scores = zip(*result["trials"], strict=True)
    assert len(set(alphas)) == 3
    assert 1e-4 <= alphas[0] < alphas[-1] <= 1e-2
    assert list(scores) == sorted(scores, reverse=True)
    assert result["best is mildest"]
    assert result["curve"] == [scores[0]]
    assert result["answers"] == [pytest.approx(20, abs=0.1)] * 4
    assert "Traceback" not in printed


@pytest.mark.rarely_changed
def test_v2_trains_an_xgboost_script_on_three_hosts_and_deploys_its_package(launch):
    result, printed = launch("v2_xgboost.py")
    assert (result["rule"], result["steps"]) == ("IssuesFound", 2)
    # Each of these rows was on another host.
    assert [float(score) for [score] in result["answer"]] == pytest.approx([2, 12], abs=0.01)
    assert "algo-3 has no training data" in printed


@pytest.mark.rarely_changed
def test_v3_trains_deploys_and_runs_a_pipeline(launch):
    result, _ = launch("v3.py")
    assert result == {
        "summary": {"ranks": 2, "weight": 7.5},
        "answer": [pytest.approx(20)],
        "steps": {"Count": "Succeeded", "Enough": "Succeeded", "Train": "Succeeded"},
    }
