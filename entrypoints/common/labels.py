"""Turns labels, whether numbers, one-hot rows or names, into class indices."""

import numpy as np
from numpy.typing import NDArray

from .channel import NamedArray
from .errors import InputError

MAX_CLASSES = 100_000


def one_per_image(labels: NamedArray, image_count: int) -> NamedArray:
    """Return a flat array of names or of whole numbers."""
    values = labels.values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != (image_count,):
        raise InputError(
            f"{labels.source}: labels of shape {labels.values.shape} do not fit "
            f"{image_count} images. Give each image one label."
        )
    if values.dtype.kind in "US":
        names = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return NamedArray(labels.source, names)
    if values.dtype.kind not in "buif" or not np.isin(values, np.arange(MAX_CLASSES)).all():
        raise InputError(
            f"{labels.source}: some labels are not class numbers. "
            f"Use whole numbers from 0 to {MAX_CLASSES - 1}, or names."
        )
    return NamedArray(labels.source, values.astype(np.int64))


def choose_classes(training_labels: list[NamedArray], given: list[str] | None) -> list[str]:
    """Return the class names in index order: those given, or else those in the labels."""
    found = {value for labels in training_labels for value in np.unique(labels.values).tolist()}
    if len(found) < 2:
        raise InputError(
            f"{training_labels[0].source}: every training image is of class {found.pop()!r}. "
            "Supply at least two classes; pictures take their folder's name as their class."
        )
    if given:
        return given
    if all(isinstance(value, int) for value in found):
        return [str(number) for number in range(max(found) + 1)]
    names = sorted({str(value) for value in found})
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def to_indices(labels: NamedArray, classes: list[str]) -> NDArray[np.int64]:
    are_names = labels.values.dtype.kind == "U"
    index = {name if are_names else number: number for number, name in enumerate(classes)}
    try:
        return np.array([index[value] for value in labels.values.tolist()], np.int64)
    except KeyError as error:
        raise InputError(
            f"{labels.source}: label {error} is not among the {len(classes)} classes. "
            "Add training images of it, or list every class in the `classes` hyperparameter."
        ) from None
