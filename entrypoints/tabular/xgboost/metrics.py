"""The metrics that AWS adds to XGBoost's. Each covers the rows of all the hosts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from xgboost import collective

_SCORES = {
    "f1": metrics.f1_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
}
_OF_CLASSES: dict[str, Callable[..., float]] = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    **{
        f"{name}_{average}": partial(score, average=average, zero_division=0)
        for name, score in _SCORES.items()
        for average in ("macro", "micro")
    },
    "f1": partial(metrics.f1_score, average="macro", zero_division=0),
    "f1_binary": partial(metrics.f1_score, zero_division=0),
    "precision": partial(metrics.precision_score, zero_division=0),
    "recall": partial(metrics.recall_score, zero_division=0),
}
EXTRA_METRICS = (*_OF_CLASSES, "mse", "r2")
UNWEIGHTED_METRICS = ("mae", "rmse")
"""XGBoost has these, but from 1.3-1 AWS computes them itself, without the rows' weights."""
_HIGHER_IS_BETTER = (*_OF_CLASSES, "r2", "auc", "aucpr", "map", "ndcg", "pre")


def is_maximized(name: str) -> bool:
    return name.partition("@")[0].rstrip("-") in _HIGHER_IS_BETTER


def evaluate(
    names: list[str], objective: str, classes: int, predictions: Any, data: Any
) -> list[tuple[str, float]]:
    labels, found = data.get_label().astype(float), {}
    if of_classes := [name for name in names if name in _OF_CLASSES]:
        if predictions.ndim == 2:
            chosen = predictions.argmax(axis=1)
        elif objective == "multi:softmax":
            chosen = predictions
        else:
            chosen = predictions > (0 if objective == "binary:logitraw" else 0.5)
        pairs = labels.astype(int) * classes + chosen.astype(int)
        counts = _total(np.bincount(pairs, minlength=classes**2))
        seen = np.flatnonzero(counts)
        for name in of_classes:
            found[name] = _OF_CLASSES[name](*divmod(seen, classes), sample_weight=counts[seen])
    if len(of_classes) < len(names):
        count, total, absolute = _total(
            [len(labels), labels.sum(), abs(labels - predictions).sum()]
        )
        error, spread = _total(
            [np.sum((labels - each) ** 2) for each in (predictions, total / count)]
        )
        found |= {"mse": error / count, "r2": 1 - error / spread if spread else 0}
        found |= {"mae": absolute / count, "rmse": (error / count) ** 0.5}
    return [(name, float(found[name])) for name in names]


def _total(values: Any) -> Any:
    return collective.allreduce(np.array(values, float), collective.Op.SUM)
