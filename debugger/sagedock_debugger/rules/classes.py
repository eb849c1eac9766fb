"""Judges how the labels are spread over the classes."""

from collections import Counter

import numpy as np

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import REGISTER_LOSS_HINT, Rule, matches
from sagedock_debugger.trial import Array, SavedStep, Tensor

# With fewer, chance alone makes balanced classes look uneven.
SAMPLES_PER_CLASS = 30


class ClassImbalance(Rule):
    needs = f"`samples` class labels from training, and {SAMPLES_PER_CLASS} for each class"
    hint = REGISTER_LOSS_HINT

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._labels: tuple[Tensor, Array] | None = None
        self._predictions: Array | None = None
        self._counts: Counter[int] = Counter()
        self._predicted: Counter[int] = Counter()
        self._wrong: Counter[int] = Counter()

    def see(self, tensor: Tensor, value: Array) -> None:
        if matches(tensor, self.parameters["labels_regex"]):
            self._labels = tensor, value
        else:
            self._predictions = value

    def end_step(self, step: SavedStep) -> None:
        found, predictions = self._labels, self._predictions
        self._labels = self._predictions = None
        if found is None:
            return
        tensor, labels = found
        if _is_one_hot(labels):
            labels = labels.argmax(axis=-1)
        if not np.array_equal(labels, labels.round()):
            return
        counted = labels.ravel() >= 0  # Negative labels mark padding.
        classes = labels.ravel()[counted].astype(int)
        self._counts.update(classes.tolist())
        if (guesses := self._guesses(predictions, labels)) is not None:
            self._predicted.update(classes.tolist())
            self._wrong.update(classes[guesses[counted] != classes].tolist())

        enough = max(self.parameters["samples"], SAMPLES_PER_CLASS * len(self._counts))
        if self._counts.total() >= enough:
            self.judged.add(tensor.name)
            self._check_balance(tensor)
        if self._predicted.total() >= enough:
            self._check_mistakes(tensor)
            self._predicted.clear()
            self._wrong.clear()

    def _guesses(self, predictions: Array | None, labels: Array) -> Array | None:
        if predictions is None:
            return None
        argmax = self.parameters["argmax"]
        if argmax is None:
            argmax = predictions.size != labels.size or np.any(predictions != predictions.round())
        if argmax:
            if predictions.ndim < 2 or predictions.size == labels.size:
                return None
            classes_last = predictions.shape[:-1] in (labels.shape, labels.shape[:-1])
            predictions = predictions.argmax(axis=-1 if classes_last else 1)
        return predictions.ravel() if predictions.size == labels.size else None

    def _check_balance(self, tensor: Tensor) -> None:
        ranking = self._counts.most_common()
        (common, most), (rare, fewest) = ranking[0], ranking[-1]
        limit = self.parameters["threshold_imbalance"]
        if len(ranking) == 1:
            what = (
                f"has held only class {common}: a ratio of {{value}} or more, above {{threshold}}"
            )
            fewest = 1
        else:
            what = (
                f"has class {common} {{value}} times as often as class {rare}, above {{threshold}}"
            )
        if most / fewest > limit:
            self.fire(tensor, what, most / fewest, limit)

    def _check_mistakes(self, tensor: Tensor) -> None:
        """Fire on a rare class's errors only, since an untrained model gets every class wrong."""
        limit = self.parameters["threshold_misprediction"]
        [(common, most)] = self._predicted.most_common(1)
        if self._wrong[common] / most > limit:
            return
        for label, count in self._predicted.items():
            is_rare = self._counts[label] < self._counts[common] / 3
            if is_rare and count >= SAMPLES_PER_CLASS and self._wrong[label] / count > limit:
                what = f"has {{value}} of its rare class {label} mispredicted, above {{threshold}}"
                self.fire(tensor, what, self._wrong[label] / count, limit)


def _is_one_hot(labels: Array) -> bool:
    return labels.ndim > 1 and labels.shape[-1] > 1 and np.allclose(labels.sum(axis=-1), 1)
