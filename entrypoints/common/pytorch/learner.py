"""One step of learning in PyTorch, and the state that a checkpoint needs to continue from it."""

from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from ..dataset import Split
from .scorer import Scorer


class TorchLearner:
    checkpoint_name = "checkpoint.pt"

    def __init__(self, model: Scorer, device: torch.device) -> None:
        self.device = device
        self.model = model.to(device)
        self.device_name = str(model.device)
        # The wrapper averages the gradients of all processes during each backward pass.
        is_distributed = torch.distributed.is_initialized()
        self.replica = DistributedDataParallel(model) if is_distributed else model
        options = {"fused": True} if torch.__version__ >= "2.4" else {}
        self.optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, **options)

    def learn(self, share: Split, weight: float, learning_rate: float) -> NDArray[np.float32]:
        images = torch.tensor(share.images, device=self.device)
        labels = torch.tensor(share.labels, device=self.device)
        self.replica.train()
        scores = self.replica(images)
        loss = weight * cross_entropy(scores, labels, reduction="sum")
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        return np.asarray(scores.detach().cpu())

    def score(self, split: Split) -> NDArray[np.float32]:
        return np.asarray(self.model.score(split.images))

    def write_checkpoint(self, stream: IO[bytes], progress: dict[str, Any]) -> None:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(progress | state, stream)

    def read_checkpoint(self, stream: IO[bytes]) -> dict[str, Any]:
        # Before 2.0, that mode cannot read a float.
        weights_only = torch.__version__ >= "2.0"
        return dict(torch.load(stream, map_location="cpu", weights_only=weights_only))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
