"""Trains a network, then removes filters and fine-tunes it in rounds, while it stays accurate."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from common import checkpoints, job, metrics
from common.dataset import Dataset
from common.loop import Cluster, Loop
from common.pytorch.learner import TorchLearner
from model import Classifier
from ranking import taylor_importance
from surgery import find_groups, without

SAMPLE_SIZE = 512  # Training images by which filters are ranked.
DEFAULT_TOLERANCE = 0.01  # The floor lies this far below the unpruned model's accuracy.

# The settings that a checkpoint depends on, beyond those that the loop itself compares.
NETWORK_SETTINGS = ("network", "filters")
PRUNING_SETTINGS = ("epochs", "learning_rate", "ranking", "prune_fraction", "fine_tune_epochs")


@dataclass(frozen=True)
class Round:
    number: int  # Round 0 trains the unpruned network.
    model: Classifier
    results: dict[str, float]

    @property
    def accuracy(self) -> float:
        return self.results["validation_accuracy"]

    def __str__(self) -> str:
        results = " ".join(f"{name}={value:.4f}" for name, value in self.results.items())
        return f"round={self.number} parameters={self.model.parameter_count()} {results}"


class RoundLearner(TorchLearner):
    """Gives each round a checkpoint of its own, so that a restart skips finished rounds."""

    def __init__(
        self, model: Classifier, device: torch.device, number: int, settings: Namespace
    ) -> None:
        super().__init__(model, device)
        self.checkpoint_name = f"round-{number}.pt"
        names = NETWORK_SETTINGS + (PRUNING_SETTINGS if number else ())
        self.origin = {name: getattr(settings, name) for name in names}

    def write_checkpoint(self, stream: IO[bytes], progress: dict[str, Any]) -> None:
        super().write_checkpoint(stream, progress | self.origin)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        file = job.checkpoint_dir() / self.checkpoint_name
        checkpoints.require_same_run(file, checkpoint, self.origin)
        super().restore(checkpoint)


class Pruning:
    def __init__(
        self, data: Dataset, settings: Namespace, device: torch.device, cluster: Cluster
    ) -> None:
        self.data = data
        self.settings = settings
        self.device = device
        self.cluster = cluster
        self.rounds: list[Round] = []  # Includes the one that fell below the floor.
        self.floor = 0.0

    def run(self, model: Classifier, stop: job.StopRequest) -> Round:
        """Return the last round that stayed at or above the floor, or else round 0."""
        self._train(model, 0, stop)
        kept = self._record(model, 0, {})
        self.floor = self.settings.accuracy_floor or max(kept.accuracy - DEFAULT_TOLERANCE, 0)
        if kept.accuracy < self.floor:
            self.cluster.log(
                f"The unpruned model is below the floor of {self.floor:.4f}: not pruning"
            )
            return kept
        plan = _plan([group.width for group in find_groups(model)], self.settings)
        for number, widths in enumerate(plan, start=1):
            if any(self.cluster.gather(stop.received)):
                break
            model = self._cut(kept.model, widths, number)
            after_cut = self._measure(model, "validation")["validation_accuracy"]
            if not self._train(model, number, stop):
                break
            latest = self._record(model, number, {"accuracy_after_cut": after_cut})
            if latest.accuracy < self.floor:
                self.cluster.log(f"Round {number} fell below the floor of {self.floor:.4f}")
                break
            kept = latest
        return kept

    def _cut(self, model: Classifier, widths: list[int], number: int) -> Classifier:
        """Return a copy with each group cut to its new width, by removing its weakest filters."""
        random = np.random.default_rng([self.settings.seed, number])
        sample = self.data.train[random.permutation(len(self.data.train))[:SAMPLE_SIZE]]
        groups = find_groups(model)
        importance = {group: random.random(group.width) for group in groups}
        if self.settings.ranking == "taylor" and self.cluster.is_leader:
            importance = taylor_importance(model, groups, sample)
        importance = self.cluster.gather(importance)[0]

        weakest = {
            group: np.argsort(importance[group], kind="stable")[: group.width - width].tolist()
            for group, width in zip(groups, widths, strict=True)
        }
        smaller = without(model, weakest)
        # The stored batch statistics were computed with the removed filters.
        update_bn([torch.tensor(sample.images)], smaller, self.device)
        return smaller

    def _train(self, model: Classifier, number: int, stop: job.StopRequest) -> bool:
        """Return whether training ran to its end."""
        settings = Namespace(**vars(self.settings))
        if number:
            settings.epochs = settings.fine_tune_epochs
            settings.learning_rate /= 2  # The full rate would undo more of what was learnt.
            settings.seed += number  # Otherwise every round would see the images in one order.
        learner = RoundLearner(model, self.device, number, self.settings)
        loop = Loop(learner, self.data, settings, self.cluster)
        loop.run(stop)
        return loop.step >= loop.schedule.total_steps

    def _record(self, model: Classifier, number: int, results: dict[str, float]) -> Round:
        for split in self.data.held_out:
            results = results | self._measure(model, split)
        self.rounds.append(Round(number, model, results))
        self.cluster.log(str(self.rounds[-1]))
        return self.rounds[-1]

    def _measure(self, model: Classifier, name: str) -> dict[str, float]:
        """Return the leader's figures everywhere, so that all processes decide alike."""
        split, results = self.data.held_out[name], None
        if self.cluster.is_leader:
            scores = np.asarray(model.score(split.images))
            results = metrics.measure(scores, split.labels).results(name)
        return dict(self.cluster.gather(results)[0])


def _plan(unpruned: list[int], settings: Namespace) -> Iterator[list[int]]:
    """Give each round's width for each group. Groups lose a filter at least, and keep one."""
    widths = unpruned
    for number in range(1, settings.rounds + 1):
        if max(widths) == 1:
            return
        share_left = 1 - number * settings.prune_fraction
        widths = [
            max(1, min(width - 1, round(share_left * first)))
            for width, first in zip(widths, unpruned, strict=True)
        ]
        yield widths
