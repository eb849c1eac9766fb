"""Launchers that were written for AWS, run by `sagedock up -- python launcher.py`."""

import json
import re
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
    # On two hosts, neither has all four kinds of word.
    "words/plants.csv": "apple\npear\noak\nelm\n",
    "words/animals.csv": "cod\neel\nowl\nwren\n",
    "reviews/reviews.jsonl": '{"inputs": "I loved it."}\n{"inputs": "I hated it."}\n',
}
# The newest tag for which the SDK has both images and smdistributed, and an older one.
NEW_TAG = {"transformers_version": "4.28.1", "pytorch_version": "2.0.0", "py_version": "py310"}
OLD_TAG = {"transformers_version": "4.26.0", "pytorch_version": "1.13.1", "py_version": "py39"}
TORCHRUN = {"torch_distributed": {"enabled": True}}
SMDISTRIBUTED = {"smdistributed": {"dataparallel": {"enabled": True}}}


@pytest.fixture
def launch(tmp_path, image_of):
    """Returns the JSON that the launcher leaves, and all that was printed."""
    image_of("tabular", "training")
    shutil.copytree(HERE / "scripts", write_tree(tmp_path, DATA) / "scripts")

    def run(name, *options, **settings):
        variables = launcher_variables(name[:2], tmp_path / "bin")
        program = HERE / "cloud" / name
        command = ["python", program, json.dumps(settings)]
        done = sagedock("up", *options, "--", *command, cwd=tmp_path, environment=variables)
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
    assert result["counts"] == [["countedcounted", 3, 2], ["counted", 5], ["counted", 5]]
    alphas, scores = zip(*result["trials"], strict=True)
    assert len(set(alphas)) == 3
    assert 1e-4 <= alphas[0] < alphas[-1] <= 1e-2
    assert list(scores) == sorted(scores, reverse=True)
    assert result["best is mildest"]
    assert result["curve"] == [scores[0]]
    assert result["answers"] == [pytest.approx(20, abs=0.1)] * 4
    assert "Traceback" not in printed


@pytest.mark.rarely_changed
def test_v2_captures_an_endpoints_and_a_transforms_data(launch):
    result, _ = launch("v2_capture.py", "--current-versions")
    calls = [each["captureData"] for each in result["records"]]
    assert [each["endpointInput"]["data"] for each in calls] == ["1", "3"]
    answers = [float(each["endpointOutput"]["data"]) for each in calls]
    assert answers == pytest.approx([2, 6], abs=1)
    assert result["records"][0]["eventMetadata"]["inferenceId"] == "first"
    assert result["monitors"] == []
    scores, ids, _ = zip(*(row.split(",") for row in result["rows"]), strict=True)
    assert list(map(float, scores)) == pytest.approx([4, 8], abs=1)
    assert len(set(ids)) == 2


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


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("row", "distribution"),
    [(None, None), (None, TORCHRUN), (None, SMDISTRIBUTED), ("4.26", SMDISTRIBUTED)],
    ids=["one host", "torchrun", "smdistributed", "smdistributed on 4.26"],
)
def test_v2_fine_tunes_with_a_trainer_and_deploys(launch, image_of, row, distribution):
    image_of("huggingface", "training", row)
    options, tag = ([], OLD_TAG) if row else (["--current-versions"], NEW_TAG)
    hosts = 2 if distribution else 1
    answers, printed = launch(
        "v2_huggingface.py", *options, **tag, instance_count=hosts, distribution=distribution
    )
    for rank in range(hosts):
        assert f"Rank {rank} of {hosts} had {8 // hosts} words" in printed
    # The first host saved it, so it learnt the other's words only from that one's gradients.
    assert [each["label"] for each in answers] == ["fruit", "tree", "fish", "bird"]
    assert all(each["score"] > 0.8 for each in answers)


@pytest.mark.rarely_changed
def test_v2_deploys_and_transforms_with_a_model_from_the_hub(launch, image_of):
    image_of("huggingface", "inference")
    result, _ = launch("v2_hub.py", "--current-versions", **NEW_TAG)
    assert result["deployed"] == [{"label": "POSITIVE", "score": pytest.approx(1, abs=0.01)}]
    assert re.findall(r'"label":"(\w+)"', result["transformed"]) == ["POSITIVE", "NEGATIVE"]
