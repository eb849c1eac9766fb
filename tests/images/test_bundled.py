"""Each framework's bundled classifier, trained on two containers."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from support.datasets import csv, read_fashion_mnist, write_fashion_subset
from support.endpoints import ContainerEndpoint
from support.frameworks import FRAMEWORKS, having
from support.jobs import ContainerJob
from support.selection import sample_rows

pytestmark = pytest.mark.slow

ONE_THREAD = {"OMP_NUM_THREADS": 1}


def classify(framework, endpoint, images):
    if framework == "tensorflow":
        rows = endpoint.invoke({"instances": images.tolist()}).json()["predictions"]
        return [row["labels"] for row in rows]
    return endpoint.invoke(images.tolist()).json()["labels"]


# Other tests take PyTorch's images from training to serving.
@sample_rows("chainer", among=having("classifier"))
def test_two_hosts_train_a_model_that_serves_at_85_percent(
    framework, training_image, inference_image, fashion_mnist, tmp_path
):
    program = FRAMEWORKS[framework]["classifier"]
    count, settings = program["images"], program["settings"] | program["across-hosts"]
    channels = {"train": write_fashion_subset(fashion_mnist, tmp_path / "data", train=count)}
    with ContainerJob(
        training_image, tmp_path, None, settings, channels, hosts=2, env=ONE_THREAD
    ) as job:
        assert job.run() == [0, 0]
        assert "processes=2" in job.leader.log()
    assert list((job.hosts[1].tree / "model").iterdir()) == []

    images, labels = read_fashion_mnist(fashion_mnist, "t10k")
    one_worker = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}
    with ContainerEndpoint(inference_image, job.leader.tree / "model", one_worker) as endpoint:
        answers = [classify(framework, endpoint.ready(), part) for part in np.split(images, 20)]
        from_csv = endpoint.invoke(csv(images[:20]), "text/csv").json()
    accuracy = np.mean(np.concatenate(answers) == labels)
    assert accuracy >= 0.85
    rows = from_csv.get("predictions")
    assert ([row["labels"] for row in rows] if rows else from_csv["labels"]) == answers[0][:20]


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    "switch", [{"sagemaker_pytorch_ddp_enabled": True}, {}], ids=["mpirun", "no launcher"]
)
def test_pytorch_trains_as_one_however_it_is_started(
    switch, pytorch_training_image, fashion_mnist, tmp_path
):
    channels = {"train": write_fashion_subset(fashion_mnist, tmp_path / "data")}
    settings = {"batch_size": 32, **switch}
    with ContainerJob(
        pytorch_training_image, tmp_path, None, settings, channels, hosts=2, env=ONE_THREAD
    ) as job:
        assert job.run() == [0, 0]
        assert "processes=2" in job.leader.log()
        assert float(re.findall(r"test_accuracy=([0-9.]+)", job.leader.log())[-1]) > 0.7
    assert [(host.tree / "model/model.pth").exists() for host in job.hosts] == [True, False]


# Runs the bundled program, sends SIGTERM to rank 1 alone during step STOP_AT,
# and has every rank write down its state at the end.
OBSERVER = """
    import os, runpy, signal, sys
    program = f"/opt/sagedock/entrypoints/{os.environ['SAGEDOCK_FRAMEWORK']}/classifier"
    sys.path.insert(0, program)
    from common.loop import Loop
    learn, run = Loop._learn, Loop.run

    def learn_then_signal(loop, batch):
        learn(loop, batch)
        if (loop.cluster.rank, str(loop.step)) == (1, os.environ["STOP_AT"]):
            signal.raise_signal(signal.SIGTERM)

    def run_then_record(loop, stop):
        run(loop, stop)
        with open("/opt/ml/output/data/state.npz", "wb") as stream:
            loop.learner.write_checkpoint(stream, {})

    Loop._learn, Loop.run = learn_then_signal, run_then_record
    runpy.run_path(f"{program}/train.py", run_name="__main__")
"""


@pytest.fixture(scope="module", params=["tensorflow", "chainer"])
def runs(request, image_of, fashion_mnist, tmp_path_factory):
    """Three jobs: one left alone, one stopped in its second epoch, and that one resumed."""
    framework, root = request.param, tmp_path_factory.mktemp("runs")
    channels = {"train": write_fashion_subset(fashion_mnist, root / "data")}
    settings = {"sagemaker_program": "observer.py", "epochs": 3, "batch_size": 63, "units": 32}

    def run(name, stop_at="never", resuming=None):
        with ContainerJob(
            image_of(framework, "training"),
            root / name,
            {"observer.py": OBSERVER},
            settings | FRAMEWORKS[framework]["classifier"]["across-hosts"],
            channels,
            hosts=2,
            env=ONE_THREAD | {"STOP_AT": stop_at},
        ) as job:
            if resuming:
                checkpoint = resuming.leader.tree / "checkpoints/checkpoint.npz"
                shutil.copy(checkpoint, job.leader.tree / "checkpoints")
            assert job.run() == [0, 0]
            job.log = job.leader.log()
        return job

    stopped = run("stopped", stop_at=21)
    return framework, run("whole"), stopped, run("resumed", resuming=stopped)


def final_state(host):
    return dict(np.load(host.tree / "output/data/state.npz"))


@pytest.mark.rarely_changed
def test_ranks_stop_together_and_resume_to_the_same_result(runs):
    _, whole, stopped, resumed = runs
    assert "Stopped after step 21 " in stopped.log
    assert any((stopped.leader.tree / "model").iterdir())
    assert re.findall(r"epoch=(\d) ", resumed.log) == ["2", "3"]
    assert re.findall("epoch=.*", stopped.log + resumed.log) == re.findall("epoch=.*", whole.log)
    np.testing.assert_equal(final_state(resumed.leader), final_state(whole.leader))


@pytest.mark.rarely_changed
def test_ranks_with_different_images_keep_the_same_weights(runs):
    _, whole, _, _ = runs
    first, second = map(final_state, whole.hosts)
    # Only batch normalisation's statistics, which are vectors, belong to one rank.
    matrices = [name for name, array in first.items() if array.ndim > 1]
    assert matrices
    for name in matrices:
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.rarely_changed
def test_what_each_program_adds(runs):
    framework, _, _, resumed = runs
    tree = resumed.leader.tree
    if framework == "tensorflow":
        assert "922 train, 102 validation, 256 test images" in resumed.log
        assert "validation_accuracy=" in resumed.log
        assert (tree / "model/1/saved_model.pb").is_file()
    else:
        history = json.loads((tree / "output/data/history.json").read_text())
        assert len(history) == 3
        assert f"test_loss={history[-1]['test_loss']:.4f}" in resumed.log
        for name in ("loss.png", "accuracy.png"):
            colours = np.asarray(Image.open(tree / "output/data" / name).convert("RGB"))
            for curve in [(31, 119, 180), (255, 127, 14)]:  # matplotlib's first two colours
                assert (colours == curve).all(axis=2).sum() > 200
