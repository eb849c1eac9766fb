"""The MNIST network of two convolutions and 21,840 weights, with the default hooks."""

from typing import Any

import torch
from torch import nn


def network() -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 10, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(10, 20, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(320, 50),
        nn.ReLU(),
        nn.Linear(50, 10),
        nn.LogSoftmax(1),
    )


def model_fn(model_dir: str) -> Any:
    model = network()
    model.load_state_dict(torch.load(f"{model_dir}/model.pth"))
    return model.eval()
