"""Three square layers with 300 MB of weights, and the default hooks."""

from typing import Any

import torch
from torch import nn


def network() -> Any:
    return nn.Sequential(nn.Linear(4, 5000), *(nn.Linear(5000, 5000) for _ in range(3)))


def model_fn(model_dir: str) -> Any:
    model = network()
    model.load_state_dict(torch.load(f"{model_dir}/model.pth"))
    return model.eval()
