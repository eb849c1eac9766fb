"""Build, run and test SageMaker images on one machine. The names here are the whole Python API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagedock.api import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Endpoint",
    "JobHandle",
    "JobResult",
    "Notice",
    "OptimizeResult",
    "Output",
    "Pushed",
    "Reply",
    "Sample",
    "Service",
    "StatusChange",
    "TrainingJob",
    "TransformJob",
    "TransformResult",
    "UserError",
    "build_images",
    "optimize",
    "pack",
    "push_images",
    "start_training",
    "train",
    "transform",
]


def __getattr__(name: str) -> object:
    """Import the API on first use, so that the command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'sagedock' has no attribute {name!r}")
    return getattr(importlib.import_module("sagedock.api"), name)
