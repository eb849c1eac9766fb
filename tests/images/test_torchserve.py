"""An artifact made in the training image, loaded by real TorchServe on this host."""

import json

import numpy as np
import pytest

from support.datasets import csv, npy, picture, read_fashion_mnist, write_fashion_subset
from support.endpoints import JSON, ContainerEndpoint
from support.jobs import ContainerJob
from support.torchserve import TorchServe

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]


def test_torchserve_answers_as_serve_does(
    runtime, pytorch_training_image, pytorch_inference_image, fashion_mnist, tmp_path
):
    channels = {"train": write_fashion_subset(fashion_mnist, tmp_path / "data")}
    with ContainerJob(pytorch_training_image, tmp_path, None, {"batch_size": 32}, channels) as job:
        assert job.run() == [0]
    artifact = job.leader.tree / "model"
    images, labels = (array[:100] for array in read_fashion_mnist(fashion_mnist, "t10k"))
    requests = [
        (npy(images), "application/x-npy"),
        (json.dumps(images.tolist()), JSON),
        (csv(images), "text/csv"),
        (picture(images[0]), "image/png"),
        (picture(images[0], "JPEG"), "image/jpeg"),
    ]
    mistakes = {
        400: (b"[1,", JSON),
        406: (npy(images), "application/x-npy", "text/html"),
        415: (b"<a/>", "text/xml"),
    }

    with (
        TorchServe(runtime, artifact) as torchserve,
        ContainerEndpoint(pytorch_inference_image, artifact) as serve,
    ):
        serve.ready()
        torchserve.ready()
        assert np.mean(torchserve.invoke(*requests[0]).json()["labels"] == labels) > 0.65
        for request in requests:
            theirs, ours = torchserve.invoke(*request).json(), serve.invoke(*request).json()
            np.testing.assert_allclose(
                theirs.pop("probabilities"), ours.pop("probabilities"), atol=1e-5
            )
            assert theirs == ours
        for status, request in mistakes.items():
            assert torchserve.invoke(*request).status == serve.invoke(*request).status == status
