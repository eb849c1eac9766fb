"""The network, and the file that it is stored in."""

from pathlib import Path

import torch
from torch import Tensor, nn

from common.pixels import Pixels, Shape

FILE_NAME = "model.pth"
FORMAT_VERSION = 1
SCORING_BATCH_SIZE = 256


class Classifier(nn.Module):
    """A small convolutional network from raw pixels to one score per class."""

    # Stored with the weights, so that serving cannot normalise differently from training.
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        shape: Shape,
        classes: list[str],
        units: int,
        mean: float = 0.0,
        deviation: float = 1.0,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.classes = classes
        self.units = units
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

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
        """Score images of shape (N, height, width, channels) whose pixels run from 0 to 255."""
        normalised = (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation
        scores: Tensor = self.head(self.stages(normalised))
        return scores

    @torch.inference_mode()
    def score(self, images: Pixels) -> Tensor:
        """Score any number of images in bounded memory, without learning from them."""
        self.eval()
        batches = torch.tensor(images).split(SCORING_BATCH_SIZE)
        return torch.cat([self(batch.to(self.mean.device)).cpu() for batch in batches])


def _stage(channels: int, filters: int) -> nn.Module:
    # Pooling first leaves a quarter of the work for the two layers after it.
    return nn.Sequential(
        nn.Conv2d(channels, filters, kernel_size=3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.BatchNorm2d(filters),
        nn.ReLU(),
    )


def save(model: Classifier, folder: Path) -> None:
    """Store only tensors and plain values, which is all that torch.load accepts by default."""
    stored = {
        "format_version": FORMAT_VERSION,
        "shape": list(model.shape),
        "classes": model.classes,
        "units": model.units,
        "weights": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    torch.save(stored, folder / FILE_NAME)


def load(folder: Path) -> Classifier:
    stored = torch.load(folder / FILE_NAME, weights_only=True)
    model = Classifier(Shape(*stored["shape"]), stored["classes"], stored["units"])
    model.load_state_dict(stored["weights"])
    return model
