"""The PyTorch classifier as a user meets it: run by `train`, then loaded by `serve`."""

import io
import json
import re

import numpy as np
import pytest

from support.datasets import (
    FASHION_CLASSES,
    csv,
    npy,
    picture,
    read_fashion_mnist,
    write_fashion_subset,
)
from support.endpoints import JSON, LocalEndpoint
from support.files import write_tree
from support.jobs import LocalJob

CSV, NPY = "text/csv", "application/x-npy"
ONE_THREAD = {"OMP_NUM_THREADS": 1}
ONE_WORKER = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}


@pytest.fixture(scope="module")
def data(fashion_mnist, tmp_path_factory):
    return write_fashion_subset(fashion_mnist, tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def trained(runtime, data, tmp_path_factory):
    settings = {"epochs": 2, "batch-size": 16, "units": 32, "classes": FASHION_CLASSES}
    root = tmp_path_factory.mktemp("job")
    with LocalJob(runtime, root, None, settings, {"fashion": data}, env=ONE_THREAD) as job:
        assert job.run() == [0], job.leader.log()
    return job.leader


@pytest.fixture(scope="module")
def endpoint(runtime, trained):
    with LocalEndpoint(runtime, trained.tree, ONE_WORKER) as endpoint:
        yield endpoint.ready()


@pytest.fixture(scope="module")
def images(fashion_mnist):
    return read_fashion_mnist(fashion_mnist, "t10k")[0][:3]


@pytest.fixture(scope="module")
def expected(endpoint, images):
    return np.array(endpoint.invoke(images.tolist()).json()["probabilities"])


def test_progress_and_metrics_match_a_regex(trained):
    assert re.search(r"^step=100/128 running_loss=[0-9.]+$", trained.stdout(), re.MULTILINE)
    for name in ("train_loss", "train_accuracy", "test_loss", "test_accuracy"):
        first, second = map(float, re.findall(f"{name}=([0-9.]+)", trained.stdout()))
        assert second < first if name.endswith("loss") else second > first


def test_the_archiver_wrote_the_artifact(trained):
    manifest = trained.read_json("model/MAR-INF/MANIFEST.json")
    assert manifest["archiverVersion"].startswith("0.12")
    for role in ("handler", "serializedFile"):
        assert (trained.tree / "model" / manifest["model"][role]).is_file()


def test_served_accuracy_is_the_reported_one(trained, endpoint, fashion_mnist):
    images, labels = (array[:256] for array in read_fashion_mnist(fashion_mnist, "t10k"))
    answer = endpoint.invoke(npy(images), NPY, JSON).json()
    reported = float(re.findall(r"test_accuracy=([0-9.]+)", trained.stdout())[-1])
    assert np.mean(answer["labels"] == labels) == pytest.approx(reported, abs=1e-4)
    assert reported > 0.7
    assert answer["classes"] == [FASHION_CLASSES[label] for label in answer["labels"]]
    assert np.argmax(answer["probabilities"], axis=1).tolist() == answer["labels"]
    np.testing.assert_allclose(np.sum(answer["probabilities"], axis=1), 1, atol=1e-5)


BATCHES = {
    "flat json": (JSON, lambda x: x.reshape(3, -1).tolist()),
    "instances": (JSON, lambda x: {"instances": x[..., None].tolist()}),
    "csv": (CSV, csv),
    "utf-16 csv": ("Text/CSV; charset=UTF-16", lambda x: csv(x).decode().encode("utf-16")),
    "npy": (NPY, npy),
    "npy as ToTensor makes it": (NPY, lambda x: npy(x[:, None].astype(np.float32) / 255)),
}
SINGLES = {
    "json": (JSON, lambda x: x.tolist(), 1e-5),
    "csv grid": (CSV, csv, 1e-5),
    "png": ("image/png", picture, 1e-5),
    "large colour png": ("image/png", lambda x: picture(np.kron(x[..., None], LARGER)), 0.15),
    "jpeg": ("image/jpeg", lambda x: picture(x, "JPEG", quality=100), 0.02),
}
LARGER = np.ones((4, 4, 3), np.uint8)


@pytest.mark.parametrize(("content_type", "encode"), BATCHES.values(), ids=BATCHES)
def test_a_batch_in_any_format(endpoint, images, expected, content_type, encode):
    answer = endpoint.invoke(encode(images), content_type).json()
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)


@pytest.mark.parametrize(("content_type", "encode", "tolerance"), SINGLES.values(), ids=SINGLES)
def test_one_image_in_any_format(endpoint, images, expected, content_type, encode, tolerance):
    answer = endpoint.invoke(encode(images[1]), content_type).json()
    assert answer["labels"] == [expected[1].argmax()]
    np.testing.assert_allclose(answer["probabilities"], expected[1:2], atol=tolerance)


@pytest.mark.parametrize(
    ("accept", "answer_type"),
    [
        ("*/*", JSON),
        (NPY, NPY),
        ("Text/*", CSV),
        (f"text/html, {CSV}, {JSON}", CSV),
        (f"{JSON};q=0.5, {NPY}", NPY),
        (f"*/*, {JSON};q=0", CSV),
    ],
)
def test_answer_formats(endpoint, images, expected, accept, answer_type):
    reply = endpoint.invoke(npy(images), NPY, accept)
    read = {
        JSON: lambda stream: json.load(stream)["probabilities"],
        CSV: lambda stream: np.loadtxt(stream, delimiter=","),
        NPY: np.load,
    }
    assert (reply.status, reply.headers.get_content_type()) == (200, answer_type)
    np.testing.assert_allclose(read[answer_type](io.BytesIO(reply.body)), expected, atol=1e-6)


BLANK = np.zeros((28, 28), np.uint8)
MISTAKES = {
    "content type": (b"<a/>", "text/xml", JSON, 415, "Send application/json"),
    "accept": (npy(BLANK), NPY, "text/html", 406, "Ask for application/json"),
    "json": (b"[1,", JSON, JSON, 400, "not JSON"),
    "empty": (b"", CSV, JSON, 400, "no rows"),
    "label column": (csv([np.ones(785)]), CSV, JSON, 400, "rows of 784 values"),
    "no images": (npy(BLANK[None][:0]), NPY, JSON, 400, "at least one image"),
    "normalised": (npy(BLANK - 0.5), NPY, JSON, 400, "Use 0 to 255"),
    "pickle": (npy(np.array([{}])), NPY, JSON, 400, "dtype is not object"),
    "cut npy": (npy(BLANK)[:-1], NPY, JSON, 400, "not a whole NPY"),
    "not a picture": (b"text", "image/png", JSON, 400, "PNG or JPEG"),
    "vast picture": (picture(np.zeros((8001, 8000), bool)), "image/png", JSON, 400, "Shrink it"),
}


@pytest.mark.parametrize(
    ("body", "content_type", "accept", "status", "fix"), MISTAKES.values(), ids=MISTAKES
)
def test_a_clients_mistake_says_what_to_change(endpoint, body, content_type, accept, status, fix):
    assert fix in endpoint.invoke(body, content_type, accept).error(status)


@pytest.mark.slow
def test_bad_data_becomes_the_failure_reason(runtime, tmp_path):
    data = write_tree(tmp_path / "data", {"images.npy": npy(BLANK[None])})
    with LocalJob(runtime, tmp_path, channels={"train": data}) as job:
        assert job.run() == [1]
        assert "images.npy has no labels. Add them" in job.leader.failure().splitlines()[0]


@pytest.mark.rarely_changed
@pytest.mark.slow
def test_a_stopped_job_leaves_a_model_that_serves(runtime, data, tmp_path):
    endless = {"epochs": 1_000_000}
    with LocalJob(runtime, tmp_path, None, endless, {"train": data}, env=ONE_THREAD) as job:
        job.start().leader.wait_for("checkpoints/checkpoint.pt")
        job.leader.signal("TERM")
        assert job.wait() == [0]
        assert "Stopped after step" in job.leader.stdout()
    with LocalEndpoint(runtime, job.leader.tree, ONE_WORKER) as endpoint:
        assert len(endpoint.ready().invoke(npy(BLANK), NPY).json()["probabilities"][0]) == 10


@pytest.mark.rarely_changed
@pytest.mark.slow
def test_colour_pictures_in_class_folders(runtime, tmp_path):
    noise = np.random.default_rng(0).integers(0, 100, (33, 45, 30, 3), np.uint8)
    tints = {"red": np.uint8([150, 0, 0]), "blue": np.uint8([0, 0, 150])}
    files = {
        f"{name}/{number}.jpg": picture(noise[number] + tint, "JPEG")
        for name, tint in tints.items()
        for number in range(32)
    }
    channels = {"training": write_tree(tmp_path / "data", files)}
    with LocalJob(runtime, tmp_path, None, {"batch_size": 4}, channels, env=ONE_THREAD) as job:
        assert job.run() == [0]
    with LocalEndpoint(runtime, job.leader.tree, ONE_WORKER) as endpoint:
        for name, tint in tints.items():
            answer = endpoint.ready().invoke(picture(noise[32] + tint), "image/png").json()
            assert answer["classes"] == [name]
