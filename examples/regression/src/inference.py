"""Loads the network. The image's own hooks read and write JSON, CSV and NPY."""

from pathlib import Path

import torch
from model import make_network


def model_fn(model_dir: str) -> torch.nn.Module:
    network = make_network()
    network.load_state_dict(torch.load(Path(model_dir, "model.pth"), map_location="cpu"))
    return network.eval()
