"""Requests, and the files that carry them and their right answers to the client."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

OUT = Path(os.environ.get("OUT", "/out"))
JSON = "application/json"


def digits(count: int, shape: tuple[int, ...]) -> Any:
    """Seeded pixels, normalised as MNIST's are. Each image is 16 KB as JSON."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, *shape))
    return ((pixels / 255 - 0.1307) / 0.3081).astype(np.float32).tolist()


def calibrated(network: Any, inputs: Any) -> Any:
    """With untrained statistics, a deep network's activations all but vanish."""
    for layer in network.modules():
        if hasattr(layer, "running_mean"):
            layer.momentum = 1.0
    network.train()(inputs)
    return network.eval()


def write_code(name: str, handler: ModuleType, before: str = "", after: str = "") -> Path:
    """Returns the model's folder."""
    (folder := OUT / name / "model").joinpath("code").mkdir(parents=True)
    source = Path(str(handler.__file__)).read_text()
    (folder / "code/inference.py").write_text(before + source + after)
    return folder


def write_cases(
    name: str,
    content_type: str,
    bodies: Sequence[bytes],
    answers: list[Any],
    tolerance: float | None = None,
) -> None:
    folder = OUT / name
    folder.mkdir(parents=True, exist_ok=True)
    for index, body in enumerate(bodies):
        (folder / f"{index}.body").write_bytes(body)
    cases = {"content_type": content_type, "answers": answers, "tolerance": tolerance}
    (folder / "cases.json").write_text(json.dumps(cases))
