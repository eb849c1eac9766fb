"""Requests, and the files that carry them and their right answers to the client."""

import json
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

OUT = Path("/out")
JSON = "application/json"


def digits(count: int, shape: tuple[int, ...]) -> Any:
    """Seeded pixels, normalised as MNIST's are. Each image is 16 KB as JSON."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, *shape))
    return ((pixels / 255 - 0.1307) / 0.3081).astype(np.float32).tolist()


def write_code(name: str, handler: ModuleType, before: str = "", after: str = "") -> Path:
    """Returns the model's folder."""
    (folder := OUT / name / "model").joinpath("code").mkdir(parents=True)
    source = Path(str(handler.__file__)).read_text()
    (folder / "code/inference.py").write_text(before + source + after)
    return folder


def write_cases(name: str, content_type: str, bodies: Sequence[bytes], answers: list[Any]) -> None:
    folder = OUT / name
    folder.mkdir(parents=True, exist_ok=True)
    for index, body in enumerate(bodies):
        (folder / f"{index}.body").write_bytes(body)
    cases = {"content_type": content_type, "answers": answers}
    (folder / "cases.json").write_text(json.dumps(cases))
