"""Loads a job's channels into memory as training images and held-out images."""

import zlib
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import channel, labels, pixels
from .errors import InputError, about
from .pixels import Pixels, Shape

# Larger pictures are shrunk to this, unless the job sets image_size.
DEFAULT_MAX_SIDE = 64


@dataclass(frozen=True)
class Split:
    images: Pixels
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Split":
        return Split(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    train: Split
    held_out: dict[str, Split]  # "validation", "test", both or neither
    classes: list[str]

    @property
    def shape(self) -> Shape:
        return Shape(*self.train.images.shape[1:])

    def pixel_statistics(self) -> tuple[float, float]:
        """Return the mean and standard deviation of a sample of the training images."""
        sample = self.train.images[:: max(1, len(self.train) // 1000)]
        return float(sample.mean()), float(sample.std()) or 1.0

    def fingerprint(self) -> int:
        """Return a number that tells this training data from other data."""
        return zlib.crc32(self.train.labels.data, zlib.crc32(self.train.images.data))

    def with_validation(self, fraction: float) -> "Dataset":
        """Set aside the same random training images in every run, unless some were given."""
        if "validation" in self.held_out:
            return self
        order = np.random.default_rng(0).permutation(len(self.train))
        count = max(1, int(fraction * len(order)))
        held_out = {"validation": self.train[order[:count]], **self.held_out}
        return Dataset(self.train[order[count:]], held_out, self.classes)

    def __str__(self) -> str:
        splits = {"train": self.train, **self.held_out}
        counts = ", ".join(f"{len(split)} {name}" for name, split in splits.items())
        return f"{counts} images of {self.shape} in {len(self.classes)} classes"


def load(
    channels: dict[str, Path], classes: list[str] | None = None, image_size: int | None = None
) -> Dataset:
    contents = _find_splits(channels)
    shape = _image_shape(contents["train"], image_size)
    parts = {split: _read(found, shape) for split, found in contents.items()}
    classes = labels.choose_classes([part_labels for _, part_labels in parts["train"]], classes)
    splits = {
        split: Split(
            np.ascontiguousarray(np.concatenate([images for images, _ in split_parts])),
            np.concatenate([labels.to_indices(named, classes) for _, named in split_parts]),
        )
        for split, split_parts in parts.items()
    }
    return Dataset(splits.pop("train"), splits, classes)


def _find_splits(channels: dict[str, Path]) -> dict[str, channel.Contents]:
    """Give each split its own channel's images, or else those that the training channel holds."""
    folders: dict[str, Path] = {}
    for name, folder in channels.items():
        split = "train" if len(channels) == 1 else channel.SPLIT_WORDS.get(name.lower())
        if split is None or split in folders:
            raise InputError(
                f"cannot use channel {name!r} (the job has {', '.join(channels)}). Give one "
                "channel named train, and at most one each named validation and test."
            )
        folders[split] = folder
    if "train" not in folders:
        raise InputError("the job has no training data. Add a channel named train.")

    folder = folders.pop("train")
    splits = channel.scan(folder, "train")
    if "train" not in splits:
        raise InputError(f"{folder} holds only {' and '.join(splits)} images. Add training images.")
    for split, folder in folders.items():
        found = channel.scan(folder, split)
        # MNIST's t10k files often serve as a validation channel.
        contents = found.get(split) or found.get("test") or found.get("validation")
        if contents is None:
            raise InputError(f"{folder} holds only training images. Add {split} images.")
        splits[split] = contents
    return splits


def _image_shape(contents: channel.Contents, image_size: int | None) -> Shape:
    if contents.pairs:
        images, _ = contents.pairs[0]
        with about(images.source):
            shape = Shape(*pixels.channels_last(images.values).shape[1:])
            if image_size and shape[:2] != (image_size, image_size):
                raise InputError(f"arrays keep their size, here {shape}. Leave out image_size.")
        return shape
    shapes = []
    for file in contents.pictures:
        with about(file):
            shapes.append(pixels.picture_shape(file))
    height, width, channels = map(int, np.max(shapes, axis=0))
    return Shape(
        image_size or min(height, DEFAULT_MAX_SIDE),
        image_size or min(width, DEFAULT_MAX_SIDE),
        channels,
    )


def _read(contents: channel.Contents, shape: Shape) -> list[tuple[Pixels, channel.NamedArray]]:
    parts = []
    for images, image_labels in contents.pairs:
        with about(images.source):
            stack = pixels.to_bytes(pixels.to_batch(images.values, shape))
        parts.append((stack, labels.one_per_image(image_labels, len(stack))))
    for folder, files in groupby(contents.pictures, key=lambda file: file.parent):
        stack = np.stack([_read_picture(file, shape) for file in files])
        parts.append((stack, channel.NamedArray(str(folder), np.full(len(stack), folder.name))))
    return parts


def _read_picture(file: Path, shape: Shape) -> Pixels:
    with about(file):
        return pixels.read_picture(file, shape)
