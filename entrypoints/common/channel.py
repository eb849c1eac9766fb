"""Finds the labelled images in one channel's folder.

Names say what a file is for. `t10k-images-idx3-ubyte.gz`, `x_test.npy`, `images` in `test.npz`
and `test/cat/1.png` all hold test images.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from . import arrays
from .errors import InputError, about

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
ROLE_WORDS = {
    **dict.fromkeys(["images", "image", "x", "data", "features"], "images"),
    **dict.fromkeys(["labels", "label", "y", "targets", "target"], "labels"),
}
ARRAY_FILE = re.compile(r"([-_.]idx\d?([-_.]ubyte)?|[-_.]ubyte|\.np[yz])(\.gz)?$", re.IGNORECASE)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


@dataclass(frozen=True)
class NamedArray:
    source: str
    values: NDArray[Any]


@dataclass
class Contents:
    """One split's share of a channel: (images, labels) arrays, and pictures in class folders."""

    pairs: list[tuple[NamedArray, NamedArray]] = field(default_factory=list)
    pictures: list[Path] = field(default_factory=list)


def scan(folder: Path, own_split: str) -> dict[str, Contents]:
    """Return the contents by split. What names no split belongs to `own_split`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the channel in File or FastFile mode.")
    found: dict[str, Contents] = defaultdict(Contents)
    files = list(_visible_files(folder))
    array_files = [file for file in files if ARRAY_FILE.search(file.name)]
    for words, pair in _pair_arrays(folder, array_files):
        found[_last_meaning(words, SPLIT_WORDS) or own_split].pairs.append(pair)
    for file in files:
        # Beside arrays, a picture is more likely a preview than a class.
        if file.suffix.lower() in PICTURE_SUFFIXES and not array_files:
            folders = file.relative_to(folder).parent.parts
            if not folders:
                raise InputError(f"{file} has no class. Move it to a folder named after its class.")
            split = _last_meaning(_words(" ".join(folders[:-1])), SPLIT_WORDS)
            found[split or own_split].pictures.append(file)
    if not found:
        raise InputError(
            f"{folder} holds no images (files: {', '.join(f.name for f in files[:5]) or 'none'}). "
            "Supply IDX, NPY or NPZ files, or one folder of pictures per class."
        )
    return dict(found)


def _visible_files(folder: Path) -> Iterator[Path]:
    """Walk in the same order on every host, past what editors and macOS leave behind."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _pair_arrays(
    folder: Path, files: list[Path]
) -> Iterator[tuple[tuple[str, ...], tuple[NamedArray, NamedArray]]]:
    """Match images with the labels whose name is otherwise the same."""
    groups: dict[tuple[str, ...], dict[str, NamedArray]] = defaultdict(dict)
    unclear = []
    for file in files:
        if file.suffix == ".gz" and file.with_suffix("").exists():
            continue  # torchvision keeps each download beside its unpacked copy.
        with about(file):
            named = arrays.read_file(file)
        for key, values in named.items():
            array = NamedArray(f"{file}[{key}]" if key else str(file), values)
            words = _words(f"{ARRAY_FILE.sub('', str(file.relative_to(folder)))} {key}")
            role = _last_meaning(_words(key or ARRAY_FILE.sub("", file.name)), ROLE_WORDS)
            if role is None:
                unclear.append(array.source)
                continue
            group = groups[tuple(word for word in words if word not in ROLE_WORDS)]
            if role in group:
                raise InputError(
                    f"{group[role].source} and {array.source} are both named as the same {role}. "
                    "Remove or rename one."
                )
            group[role] = array
    if unclear and not groups:
        raise InputError(
            f"the name of {unclear[0]} does not say what it holds. "
            "Put `images` or `labels` (or `x` or `y`) in the name of each array."
        )
    for words, group in groups.items():
        if len(group) == 1:
            [(role, array)] = group.items()
            missing = "labels" if role == "images" else "images"
            raise InputError(
                f"{array.source} has no {missing}. Add them under the same name, "
                f"with `{missing}` in place of the word for {role}."
            )
        yield words, (group["images"], group["labels"])


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.lower()))


def _last_meaning(words: tuple[str, ...], meanings: dict[str, str]) -> str | None:
    return next((meanings[word] for word in reversed(words) if word in meanings), None)
