"""Loss and accuracy, in lines that a metric definition like `test_accuracy=([0-9.]+)` can match."""

import math
from dataclasses import dataclass

from .errors import InputError

PROGRESS_INTERVAL = 100  # steps


@dataclass
class Tally:
    """Sums over the images seen so far."""

    images: float = 0
    loss: float = 0
    correct: float = 0

    def add(self, images: float, loss: float, correct: float) -> None:
        if not math.isfinite(loss):
            raise InputError(f"training diverged: the loss is {loss}. Lower learning_rate.")
        self.images += images
        self.loss += loss
        self.correct += correct


def progress_line(step: int, total_steps: int, tally: Tally) -> str:
    return f"step={step}/{total_steps} running_loss={tally.loss / tally.images:.4f}"


def epoch_line(epoch: int, tallies: dict[str, Tally]) -> str:
    return f"epoch={epoch} " + " ".join(
        f"{split}_loss={tally.loss / tally.images:.4f} "
        f"{split}_accuracy={tally.correct / tally.images:.4f}"
        for split, tally in tallies.items()
    )
