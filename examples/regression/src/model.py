"""The network, which training and serving share."""

import torch
from torch import nn


def make_network() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))


def read_rows(text: str) -> torch.Tensor:
    return torch.tensor([[float(cell) for cell in line.split(",")] for line in text.splitlines()])
