"""Loss and accuracy, in `name=value` lines that a metric definition can match."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

PROGRESS_INTERVAL = 100  # steps


@dataclass
class Tally:
    """Sums over the images seen so far."""

    images: int = 0
    loss: float = 0
    correct: int = 0

    def add(self, other: "Tally") -> None:
        if not math.isfinite(other.loss):
            raise InputError(f"training diverged: the loss is {other.loss}. Lower learning_rate.")
        self.images += other.images
        self.loss += other.loss
        self.correct += other.correct

    def results(self, split: str) -> dict[str, float]:
        return {
            f"{split}_loss": self.loss / self.images,
            f"{split}_accuracy": self.correct / self.images,
        }


def measure(scores: NDArray[np.float32], labels: NDArray[np.int64]) -> Tally:
    """Sum the cross-entropy of some logits, and count those that pick the right class."""
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels]
    return Tally(len(labels), float(losses.sum()), int((scores.argmax(axis=1) == labels).sum()))


def progress_line(step: int, total_steps: int, tally: Tally) -> str:
    return f"step={step}/{total_steps} running_loss={tally.loss / tally.images:.4f}"


def epoch_line(epoch: int, results: dict[str, float]) -> str:
    return " ".join([f"epoch={epoch}", *(f"{name}={value:.4f}" for name, value in results.items())])
