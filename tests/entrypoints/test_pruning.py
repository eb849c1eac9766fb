"""The pruning program as a user meets it: run by `train`, then loaded by `serve`."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from support.datasets import idx, npy, picture, read_fashion_mnist, write_fashion_subset
from support.endpoints import JSON, LocalEndpoint
from support.jobs import LocalJob

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

NPY = "application/x-npy"
# Round 1 halves each layer. Round 2 leaves one filter in each, too few to stay above the floor.
SETTINGS = {
    "sagemaker_program": "pruning",
    "network": "residual",
    "filters": 8,
    "epochs": 2,
    "batch_size": 32,
    "prune_fraction": 0.5,
    "accuracy_floor": 0.5,
}
ENVIRONMENT = {"OMP_NUM_THREADS": 1, "TRAINING_JOB_NAME": "as-on-sagemaker"}


@pytest.fixture(scope="module")
def data(fashion_mnist, tmp_path_factory):
    return write_fashion_subset(fashion_mnist, tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def make_job(runtime, data):
    def make_job(root, checkpoints=(), data=data, hosts=1, **changes):
        settings, channels = SETTINGS | changes, {"train": data}
        job = LocalJob(runtime, root, None, settings, channels, hosts=hosts, env=ENVIRONMENT)
        folder = job.leader.tree / "checkpoints"
        folder.mkdir()
        # Given this file, smdebug carries its count of steps from one hook to the next.
        config = job.leader.tree / "input/config/checkpointconfig.json"
        config.write_text(json.dumps({"LocalPath": str(folder)}))
        job.env["CHECKPOINT_CONFIG_FILE_PATH"] = config
        for checkpoint in checkpoints:
            shutil.copy(checkpoint, folder)
        return job

    return make_job


@pytest.fixture(scope="module")
def pruned(make_job, tmp_path_factory):
    with make_job(tmp_path_factory.mktemp("job")) as job:
        assert job.run() == [0]
    return job.leader


@pytest.fixture(scope="module")
def first_training(pruned):
    return [pruned.tree / "checkpoints/round-0.pt"]


@pytest.fixture(scope="module")
def below_floor(make_job, first_training, tmp_path_factory):
    with make_job(tmp_path_factory.mktemp("job"), first_training, accuracy_floor=0.99) as job:
        assert job.run() == [0]
    return job.leader


def report(host):
    return host.read_json("output/data/pruning.json")


def weights(host):
    return (host.tree / "model/model.pth").read_bytes()


def test_pruning_ends_at_the_floor_and_keeps_the_round_before(pruned):
    whole, halved, ruined = report(pruned)["rounds"]
    assert (whole["widths"], whole["units"]) == ([[8, 8], [16, 16], [32, 32]], 64)
    assert (halved["widths"], halved["units"]) == ([[4, 4], [8, 8], [16, 16]], 32)
    assert (ruined["widths"], ruined["units"]) == ([[1, 1]] * 3, 1)
    assert halved["validation_accuracy"] >= 0.5 > ruined["validation_accuracy"]
    assert report(pruned)["kept_round"] == 1
    assert "Round 2 fell below the floor of 0.5000" in pruned.stdout()


def test_the_last_value_of_each_metric_is_the_artifacts(pruned):
    kept = report(pruned)["rounds"][1]
    for name in ("parameters", "validation_accuracy", "test_loss", "test_accuracy"):
        last = float(re.findall(f"{name}=([0-9.]+)", pruned.stdout())[-1])
        assert last == pytest.approx(kept[name], abs=1e-4)


def test_the_plot_has_a_curve_for_each_split(pruned):
    with Image.open(pruned.tree / "output/data/pruning.png") as plot:
        counts = {colour: count for count, colour in plot.convert("RGB").getcolors(10**6)}
    blue, orange = (31, 119, 180), (255, 127, 14)
    assert min(counts[blue], counts[orange]) > 300  # More than the legend's samples.


def test_the_artifact_serves_the_kept_model(runtime, pruned, fashion_mnist):
    images, labels = (array[:256] for array in read_fashion_mnist(fashion_mnist, "t10k"))
    safe = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": 0}
    with LocalEndpoint(runtime, pruned.tree, safe) as endpoint:
        answer = endpoint.ready().invoke(npy(images), NPY, JSON).json()
        assert endpoint.invoke(picture(images[0]), "image/png").json()["labels"] == [
            answer["labels"][0]
        ]
        assert "not JSON" in endpoint.invoke(b"[1,", JSON, JSON).error(400)
    loss = -np.log(np.array(answer["probabilities"])[np.arange(256), labels]).mean()
    kept = report(pruned)["rounds"][1]
    assert np.mean(answer["labels"] == labels) == kept["test_accuracy"]
    assert loss == pytest.approx(kept["test_loss"], abs=1e-4)


def test_a_resumed_job_ends_alike_whatever_the_test_set_says(
    make_job, pruned, first_training, data, tmp_path
):
    mislabelled = shutil.copytree(data, tmp_path / "data")
    labels = gzip.compress(idx(np.zeros(256, np.uint8)))
    (mislabelled / "t10k-labels-idx1-ubyte.gz").write_bytes(labels)
    with make_job(tmp_path, first_training, mislabelled) as job:
        assert job.run() == [0]
    assert "Resuming after step 56 of 56" in job.leader.stdout()
    assert report(job.leader)["rounds"][1]["test_accuracy"] < 0.5
    assert weights(job.leader) == weights(pruned)


def test_random_removes_as_many_filters_but_others(make_job, pruned, first_training, tmp_path):
    with make_job(tmp_path, first_training, ranking="random", rounds=1) as job:
        assert job.run() == [0]
    control, ranked = report(job.leader)["rounds"], report(pruned)["rounds"]
    assert [row["parameters"] for row in control] == [row["parameters"] for row in ranked[:2]]
    assert control[0] == ranked[0]
    assert control[1]["accuracy_after_cut"] < ranked[1]["accuracy_after_cut"]


def test_a_stop_in_mid_round_keeps_the_round_before(
    make_job, first_training, below_floor, tmp_path
):
    with make_job(tmp_path, first_training, fine_tune_epochs=1_000_000) as job:
        job.start().leader.wait_for("checkpoints/round-1.pt")
        job.leader.signal("TERM")
        assert job.wait() == [0]
    assert [row["round"] for row in report(job.leader)["rounds"]] == [0]
    assert "Kept round=0" in job.leader.stdout()
    assert weights(job.leader) == weights(below_floor)


def test_another_rankings_checkpoint_is_refused(make_job, pruned, tmp_path):
    with make_job(tmp_path, pruned.tree.glob("checkpoints/*.pt"), ranking="random") as job:
        assert job.run() == [1]
    assert "round-1.pt is from another run: its ranking is taylor" in job.leader.failure()


def test_a_network_below_the_floor_is_kept_unpruned(below_floor):
    assert "The unpruned model is below the floor of 0.9900" in below_floor.stdout()
    assert len(report(below_floor)["rounds"]) == 1


def test_two_hosts_prune_a_plain_network_together(make_job, tmp_path):
    with make_job(tmp_path, hosts=2, network="plain") as job:
        assert job.run() == [0, 0]
    assert "processes=2" in job.leader.stdout()
    assert (report(job.leader)["kept_round"], len(report(job.leader)["rounds"])) == (1, 3)
    assert "round=" not in job.hosts[1].stdout()
