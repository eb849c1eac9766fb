"""A plain or residual network whose layers may have any width, and the file it is stored in."""

from pathlib import Path

import torch
from torch import Tensor, nn

from common.pixels import Shape
from common.pytorch.scorer import Scorer, read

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


class Classifier(Scorer):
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
        super().__init__(shape, classes, mean, deviation)
        self.residual = residual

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
        maps = self.stages(self.normalise(images))
        return self.output(self.dense(maps.flatten(1)).relu())

    def widths(self) -> Widths:
        return [(each.first[0].out_channels, each.second[0].out_channels) for each in self.stages]

    def layout(self) -> dict[str, object]:
        units = self.dense.out_features
        return {"residual": self.residual, "widths": self.widths(), "units": units}

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def unpruned_widths(shape: Shape, filters: int) -> Widths:
    """Add stages, each wider than the last, until little enough is left for a dense layer."""
    widths = [(filters, filters)]
    while max(shape.height, shape.width) > 4 * 2 ** len(widths):
        width = filters * min(2 ** len(widths), 8)
        widths.append((width, width))
    return widths


def load(folder: Path) -> Classifier:
    stored = read(folder)
    layout = (stored[name] for name in ("classes", "residual", "widths", "units"))
    model = Classifier(Shape(*stored["shape"]), *layout)
    model.load_state_dict(stored["weights"])
    return model
