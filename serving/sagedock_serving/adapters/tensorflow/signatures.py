"""A loaded SavedModel, described without TensorFlow's types."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.handling.stacking import RowPredictor

DEFAULT_SIGNATURE = "serving_default"
Tensors = dict[str, NDArray[Any]]
Features = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    """`object` for strings."""
    shape: tuple[int, ...] | None
    """-1 stands for any size, and None for any rank."""

    def __str__(self) -> str:
        kind = "string" if self.dtype.hasobject else self.dtype.name
        shape = "any shape" if self.shape is None else f"shape {list(self.shape)}"
        return f"{self.name} ({kind} of {shape})"


@dataclass(frozen=True)
class ModelSignature:
    inputs: dict[str, InputSpec]
    run: Callable[[Tensors], Tensors]
    """Raises SignatureMismatch when the graph refuses its inputs."""

    @functools.cached_property
    def predictor(self) -> RowPredictor:
        return RowPredictor(self.run)

    @property
    def only_input(self) -> InputSpec | None:
        return next(iter(self.inputs.values())) if len(self.inputs) == 1 else None

    def __str__(self) -> str:
        return ", ".join(map(str, self.inputs.values())) or "no input"


@dataclass(frozen=True)
class SavedModel:
    signatures: dict[str, ModelSignature]
    metadata: dict[str, Any]
    """The signatures' definitions, as TensorFlow Serving reports them."""
    serialize_example: Callable[[Features], bytes]


class SignatureMismatch(Exception):
    """The graph's refusal of its inputs."""
