"""The learner for a job with a hook config: smdebug saves the tensors that it asks for."""

import numpy as np
import smdebug.pytorch as smd
import torch
from numpy.typing import NDArray

from common.dataset import Split
from common.pytorch.learner import TorchLearner
from model import Classifier


class WatchedLearner(TorchLearner):
    def __init__(self, model: Classifier, device: torch.device) -> None:
        super().__init__(model, device)
        # The hook sees only modules, so the loss is shown to it through one.
        self.criterion = torch.nn.CrossEntropyLoss()
        self.hook = smd.Hook.create_from_json_file()
        self.hook.register_module(model)
        self.hook.register_loss(self.criterion)

    def learn(self, share: Split, weight: float, learning_rate: float) -> NDArray[np.float32]:
        self.hook.set_mode(smd.modes.TRAIN)
        return self._show_loss(super().learn(share, weight, learning_rate), share)

    def score(self, split: Split) -> NDArray[np.float32]:
        self.hook.set_mode(smd.modes.EVAL)
        return self._show_loss(super().score(split), split)

    def _show_loss(self, scores: NDArray[np.float32], split: Split) -> NDArray[np.float32]:
        if len(split):
            self.criterion(torch.tensor(scores), torch.tensor(split.labels))
        return scores
