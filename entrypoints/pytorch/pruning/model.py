"""A plain or residual network whose layers may have any width, and the file it is stored in."""

from pathlib import Path

import torch
from torch import Tensor, nn

from common.pixels import Pixels, Shape

FILE_NAME = "model.pth"
FORMAT_VERSION = 1
SCORING_BATCH_SIZE = 256

Widths = list[tuple[int, int]]  # For each stage, the filters of its first two convolutions.


class Stage(nn.Module):
    """Halves the image, then applies one more convolution or a residual block of two."""

    def __init__(self, channels: int, first: int, second: int, residual: bool) -> None:
        super().__init__()
        self.first = _layer(channels, first, stride=2)
        self.second = _layer(first, second)
        self.third = _layer(second, first) if residual else None

    def forward(self, maps: Tensor) -> Tensor:
        entered = self.first(maps).relu()
        maps = self.second(entered).relu()
        return maps if self.third is None else (entered + self.third(maps)).relu()


def _layer(channels: int, filters: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(channels, filters, kernel_size=3, stride=stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class Classifier(nn.Module):
    """From raw pixels to one score per class."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        shape: Shape,
        classes: list[str],
        residual: bool,
        widths: Widths,
        units: int,
        mean: float = 0.0,
        deviation: float = 1.0,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.classes = classes
        self.residual = residual
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

        self.stages = nn.Sequential()
        height, width, channels = shape
        for first, second in widths:
            self.stages.append(Stage(channels, first, second, residual))
            height, width = (height + 1) // 2, (width + 1) // 2
            channels = first if residual else second
        self.dense = nn.Linear(height * width * channels, units)
        self.output = nn.Linear(units, len(classes))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """Score images of shape (N, height, width, channels) whose pixels run from 0 to 255."""
        normalised = (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation
        return self.output(self.dense(self.stages(normalised).flatten(1)).relu())

    @torch.inference_mode()
    def score(self, images: Pixels) -> Tensor:
        """Score any number of images in bounded memory, without learning from them."""
        self.eval()
        batches = torch.tensor(images).split(SCORING_BATCH_SIZE)
        return torch.cat([self(batch.to(self.mean.device)).cpu() for batch in batches])

    def widths(self) -> Widths:
        return [(each.first[0].out_channels, each.second[0].out_channels) for each in self.stages]

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def unpruned_widths(shape: Shape, filters: int) -> Widths:
    """Add stages, each wider than the last, until little enough is left for a dense layer."""
    widths = [(filters, filters)]
    while max(shape.height, shape.width) > 4 * 2 ** len(widths):
        width = filters * min(2 ** len(widths), 8)
        widths.append((width, width))
    return widths


def save(model: Classifier, folder: Path) -> None:
    """Store the widths with the weights, so that loading needs no pickled module."""
    stored = {
        "format_version": FORMAT_VERSION,
        "shape": list(model.shape),
        "classes": model.classes,
        "residual": model.residual,
        "widths": model.widths(),
        "units": model.dense.out_features,
        "weights": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    torch.save(stored, folder / FILE_NAME)


def load(folder: Path) -> Classifier:
    stored = torch.load(folder / FILE_NAME, weights_only=True)
    layout = (stored[name] for name in ("classes", "residual", "widths", "units"))
    model = Classifier(Shape(*stored["shape"]), *layout)
    model.load_state_dict(stored["weights"])
    return model
