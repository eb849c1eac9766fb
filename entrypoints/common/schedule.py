"""Which images and which learning rate each step gets.

Both follow from the step's number alone, so a resumed job repeats an uninterrupted one.
"""

from argparse import Namespace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

WARM_UP_SHARE = 0.2


class Schedule:
    def __init__(self, settings: Namespace, image_count: int, process_count: int) -> None:
        self.image_count = image_count
        self.batch_size: int = min(settings.batch_size, image_count)
        self.steps_per_epoch = image_count // self.batch_size
        self.total_steps: int = settings.epochs * self.steps_per_epoch
        self.peak_learning_rate: float = settings.learning_rate
        self.seed: int = settings.seed
        if self.batch_size < process_count:
            raise InputError(
                f"{process_count} processes cannot share a batch of {self.batch_size}. "
                "Raise batch_size, or use fewer processes."
            )

    def batch(self, step: int) -> NDArray[np.int64]:
        """Return the numbers of a step's images. Each epoch leaves out less than one batch."""
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _shuffled(self.image_count, self.seed, epoch)
        return order[place * self.batch_size : (place + 1) * self.batch_size]

    def learning_rate(self, step: int) -> float:
        """Rise in a straight line to the peak, then fall in a straight line to zero."""
        position = (step + 0.5) / self.total_steps
        share = min(position / WARM_UP_SHARE, (1 - position) / (1 - WARM_UP_SHARE))
        return self.peak_learning_rate * share


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)
