"""What any network for images needs around its layers: normalising, scoring and storing."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..pixels import Pixels, Shape

FILE_NAME = "model.pth"
FORMAT_VERSION = 1
SCORING_BATCH_SIZE = 256


class Scorer(nn.Module):
    """From raw pixels to one score per class. A subclass adds `forward` and `layout`."""

    # Stored with the weights, so that serving cannot normalise differently from training.
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape, classes: list[str], mean: float, deviation: float) -> None:
        super().__init__()
        self.shape = shape
        self.classes = classes
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def layout(self) -> dict[str, object]:
        """What is stored with the weights so that the same layers can be made again."""
        raise NotImplementedError

    def normalise(self, images: Tensor) -> Tensor:
        """Take images of shape (N, height, width, channels) whose pixels run from 0 to 255."""
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation

    @torch.inference_mode()
    def score(self, images: Pixels) -> Tensor:
        """Score any number of images in bounded memory, without learning from them."""
        self.eval()
        batches = torch.tensor(images).split(SCORING_BATCH_SIZE)
        return torch.cat([self(batch.to(self.device)).cpu() for batch in batches])


def save(model: Scorer, folder: Path) -> None:
    """Store only plain values and tensors on the CPU, which torch.load accepts anywhere."""
    stored = {
        "format_version": FORMAT_VERSION,
        "shape": list(model.shape),
        "classes": model.classes,
        **model.layout(),
        "weights": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    torch.save(stored, folder / FILE_NAME)


def read(folder: Path) -> dict[str, Any]:
    return dict(torch.load(folder / FILE_NAME, weights_only=True))
