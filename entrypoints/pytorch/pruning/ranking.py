"""Scores each filter by how much the loss depends on it, from tensors that smdebug saved."""

import atexit
import re
import shutil
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from smdebug.core.access_layer.utils import END_OF_JOB_FILENAME
from smdebug.pytorch import Hook, SaveConfig
from smdebug.trials import create_trial
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from common.dataset import Split
from model import Classifier
from surgery import Group

IMAGES_PER_STEP = 64

Importance = dict[Group, NDArray[np.float64]]  # A number for each filter; the lowest go first.


def taylor_importance(model: Classifier, groups: list[Group], sample: Split) -> Importance:
    folder = Path(tempfile.mkdtemp(prefix="ranking-"))
    # smdebug makes the folder again at exit. Handlers run in reverse, so this one follows it.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    save_tensors(model, groups, sample, folder)
    importance = read_importance(groups, folder)
    shutil.rmtree(folder)
    return importance


def save_tensors(model: Classifier, groups: list[Group], sample: Split, folder: Path) -> None:
    """Write a trial with each outlet's activations, and the loss's gradients at them."""
    model = deepcopy(model)  # smdebug cannot take its hooks off again.
    model.train()  # So that the gradients account for batch normalisation's adjustment.
    outlets = [outlet for group in groups for outlet in group.outlets]
    hook = Hook(
        out_dir=str(folder),
        save_config=SaveConfig(save_interval=1),
        include_regex=[f"^(gradient/)?{re.escape(_tensor(outlet))}$" for outlet in outlets],
    )
    hook.register_module(model)
    for outlet in outlets:
        _save_gradient(hook, model.get_submodule(outlet), _tensor(outlet))
    for start in range(0, len(sample), IMAGES_PER_STEP):
        batch = sample[start : start + IMAGES_PER_STEP]
        images = torch.tensor(batch.images, device=model.device)
        labels = torch.tensor(batch.labels, device=model.device)
        cross_entropy(model(images), labels, reduction="sum").backward()
    hook.close()
    # Within a SageMaker job the hook leaves this to the platform, and readers wait for it.
    (folder / END_OF_JOB_FILENAME).touch()


def read_importance(groups: list[Group], folder: Path) -> Importance:
    """Add up, over images, the change in loss that zeroing a filter would make to first order.

    This is the Taylor criterion: |activation x gradient|, with the product summed over positions.
    """
    trial = create_trial(str(folder))

    def loss_change(outlet: str, step: int) -> NDArray[np.float64]:
        activation = trial.tensor(_tensor(outlet)).value(step)
        gradient = trial.tensor(f"gradient/{_tensor(outlet)}").value(step)
        by_position = (activation * gradient).reshape(*activation.shape[:2], -1)
        return np.asarray(by_position.sum(axis=2, dtype=np.float64))

    if not trial.steps():
        raise RuntimeError("smdebug saved no tensors to rank filters by. Its log above says why.")
    importance = {group: np.zeros(group.width) for group in groups}
    for step in trial.steps():
        for group in groups:
            by_image = np.sum([loss_change(outlet, step) for outlet in group.outlets], axis=0)
            importance[group] += np.abs(by_image).sum(axis=0)
    return importance


def _tensor(outlet: str) -> str:
    return f"{outlet}_output_0"


def _save_gradient(hook: Hook, module: nn.Module, name: str) -> None:
    """On its own, smdebug saves the gradients of parameters only."""

    def watch(_module: nn.Module, _inputs: object, output: Tensor) -> None:
        output.register_hook(hook.backward_hook(name))

    module.register_forward_hook(watch)
