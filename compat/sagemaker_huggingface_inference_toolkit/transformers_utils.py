"""The parts of the default model_fn."""

import os
from pathlib import Path
from typing import Any

import torch

from sagedock_serving.adapters.huggingface import pipelines


def _is_gpu_available() -> bool:
    return bool(torch.cuda.is_available())


def infer_task_from_model_architecture(model_config_path: str, architecture_index: int = 0) -> str:
    path = Path(model_config_path)
    task = os.environ["HF_TASK"] = pipelines.infer_task(path.parent, path.name, architecture_index)
    return task


def get_pipeline(task: str, device: int, model_dir: str | Path, **kwargs: Any) -> Any:
    return pipelines.load(task, device, Path(model_dir), **kwargs)
