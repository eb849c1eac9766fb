"""The network, and the file that it is stored in."""

from pathlib import Path

import torch
from torch import Tensor, nn

from common.pixels import Shape
from common.pytorch.scorer import Scorer, read


class Classifier(Scorer):
    """A small convolutional network."""

    def __init__(
        self,
        shape: Shape,
        classes: list[str],
        units: int,
        mean: float = 0.0,
        deviation: float = 1.0,
    ) -> None:
        super().__init__(shape, classes, mean, deviation)
        self.units = units

        # Each stage halves the image, until little enough is left for a dense layer.
        self.stages = nn.Sequential()
        height, width, channels = shape
        while max(height, width) > 7:
            filters = min(16 * 2 ** len(self.stages), 128)
            self.stages.append(_stage(channels, filters))
            height, width, channels = (height + 1) // 2, (width + 1) // 2, filters
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(height * width * channels, units),
            nn.ReLU(),
            nn.Linear(units, len(classes)),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.stages(self.normalise(images)))
        return scores

    def layout(self) -> dict[str, object]:
        return {"units": self.units}


def _stage(channels: int, filters: int) -> nn.Module:
    # Pooling first leaves a quarter of the work for the two layers after it.
    return nn.Sequential(
        nn.Conv2d(channels, filters, kernel_size=3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.BatchNorm2d(filters),
        nn.ReLU(),
    )


def load(folder: Path) -> Classifier:
    stored = read(folder)
    model = Classifier(Shape(*stored["shape"]), stored["classes"], stored["units"])
    model.load_state_dict(stored["weights"])
    return model
