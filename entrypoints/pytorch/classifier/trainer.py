"""One step of learning, and everything that a checkpoint needs to continue from it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from cluster import Cluster
from common import checkpoints
from common.dataset import Dataset, Split
from common.metrics import Tally
from common.schedule import Schedule
from model import Classifier


class Trainer:
    def __init__(self, data: Dataset, schedule: Schedule, cluster: Cluster) -> None:
        torch.manual_seed(schedule.seed)
        self.model = Classifier(data.shape, data.classes, *data.pixel_statistics())
        self.model.to(cluster.device)
        self.replica = cluster.replicate(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), weight_decay=0.05, fused=True)
        self.schedule = schedule
        self.cluster = cluster
        self.run = checkpoints.describe_run(data, schedule)
        self.step = 0
        self.tally = Tally()

    def learn(self, batch: Split) -> None:
        """Take one step. Each process works on its own share of the batch."""
        share = batch[self.cluster.rank :: self.cluster.size]
        images = torch.tensor(share.images, device=self.cluster.device)
        labels = torch.tensor(share.labels, device=self.cluster.device)

        self.replica.train()
        scores = self.replica(images)
        loss = cross_entropy(scores, labels, reduction="sum")
        self.optimizer.zero_grad()
        # Gradients are averaged over processes. This makes that a mean over images.
        (loss * self.cluster.size / len(batch)).backward()
        self.optimizer.param_groups[0]["lr"] = self.schedule.learning_rate(self.step)
        self.optimizer.step()
        self.step += 1

        correct = (scores.argmax(dim=1) == labels).sum()
        self.tally.add(*self.cluster.add_up(len(share), loss.item(), correct.item()))

    def evaluate(self, split: Split) -> Tally:
        scores, labels = self.model.score(split.images), torch.tensor(split.labels)
        loss = cross_entropy(scores, labels, reduction="sum")
        return Tally(len(split), loss.item(), (scores.argmax(dim=1) == labels).sum().item())

    def save(self, file: Path) -> None:
        state = {
            **self.run,
            "step": self.step,
            "tally": asdict(self.tally),
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }
        with checkpoints.replacing(file) as stream:
            torch.save(state, stream)

    def resume(self, file: Path) -> None:
        """Continue from the leader's checkpoint, if any. Other hosts may not see its folder."""
        is_mine_to_read = self.cluster.is_leader and file.exists()
        state = self.cluster.gather(_read_checkpoint(file) if is_mine_to_read else None)[0]
        if state is not None:
            checkpoints.require_same_run(file, state, self.run)
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step = state["step"]
            self.tally = Tally(**state["tally"])


def _read_checkpoint(file: Path) -> dict[str, Any]:
    try:
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:  # Damage surfaces as almost any type of error.
        raise checkpoints.unreadable(file) from error
