"""The network, and the files that it is stored in."""

import json
import math
from pathlib import Path
from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from numpy.typing import NDArray

from common.pixels import Pixels, Shape

FORMAT_VERSION = 1
SCORING_BATCH_SIZE = 256


class Classifier(chainer.Chain):
    """A perceptron with two hidden layers, from raw pixels to one score per class."""

    def __init__(
        self, shape: Shape, classes: list[str], units: int, mean: float, deviation: float
    ) -> None:
        super().__init__()
        self.shape, self.classes, self.units = shape, classes, units
        self.mean, self.deviation = mean, deviation
        with self.init_scope():
            self.first = L.Linear(math.prod(shape), units)
            self.second = L.Linear(units, units)
            self.output = L.Linear(units, len(classes))

    def forward(self, images: Pixels) -> chainer.Variable:
        normalised = (self.device.send(images).astype(np.float32) - self.mean) / self.deviation
        return self.output(F.relu(self.second(F.relu(self.first(normalised)))))

    def score(self, images: Pixels) -> NDArray[np.float32]:
        """Score any number of images in bounded memory, without learning from them."""
        batches = np.split(images, range(SCORING_BATCH_SIZE, len(images), SCORING_BATCH_SIZE))
        with chainer.no_backprop_mode():
            return np.concatenate([to_numpy(self(batch)) for batch in batches])


def to_numpy(variable: chainer.Variable) -> NDArray[Any]:
    return np.asarray(chainer.backend.CpuDevice().send(variable.array))


def save(model: Classifier, folder: Path) -> None:
    """Store the weights, and beside them what it takes to build a network of their size."""
    description = {
        "format_version": FORMAT_VERSION,
        "shape": model.shape,
        "classes": model.classes,
        "units": model.units,
        "mean": model.mean,
        "deviation": model.deviation,
    }
    (folder / "model.json").write_text(json.dumps(description, indent=2))
    chainer.serializers.save_npz(folder / "model.npz", model)


def load(folder: Path) -> Classifier:
    stored = json.loads((folder / "model.json").read_text())
    shape = Shape(*stored["shape"])
    model = Classifier(
        shape, stored["classes"], stored["units"], stored["mean"], stored["deviation"]
    )
    chainer.serializers.load_npz(folder / "model.npz", model)
    return model
