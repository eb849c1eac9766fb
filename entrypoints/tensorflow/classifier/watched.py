"""The learner for a job with a hook config: smdebug saves the tensors that it asks for."""

import numpy as np
import smdebug.tensorflow as smd
import tensorflow as tf
from numpy.typing import NDArray

from common.dataset import Split
from learner import KerasLearner


class WatchedLearner(KerasLearner):
    def __init__(self, model: tf.keras.Model) -> None:
        super().__init__(model)
        self.hook = smd.KerasHook.create_from_json_file()

    def _step(self, images: tf.Tensor, labels: tf.Tensor, weight: float) -> tf.Tensor:
        """Not a tf.function, and so slower: the hook can read only eager tensors."""
        return self._descend(self.hook.wrap_tape(tf.GradientTape()), images, labels, weight)

    def score(self, split: Split) -> NDArray[np.float32]:
        scores = super().score(split)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(split.labels, scores))
        tape = self.hook.wrap_tape(tf.GradientTape())
        self.hook.set_mode(smd.modes.EVAL)
        # Opening a tape is what makes the hook write out one step and begin the next.
        with tape:
            self.hook.save_tensor("loss", loss, "losses")
        with tape:
            pass
        return scores
