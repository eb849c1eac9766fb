"""Finds the SavedModels in a model's folder, and gives each a name and a version."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.text import some_of
from sagedock_serving.logs import log

Versions = dict[int, Path]
DEFAULT_SETTING = "SAGEMAKER_TFS_DEFAULT_MODEL_NAME"

_GRAPH_FILES = {"saved_model.pb", "saved_model.pbtxt"}
# TensorFlow 1 exports into temp-<time>, which an interrupted job leaves behind.
_IGNORED_NAMES = re.compile(r"\..*|__MACOSX|temp-\d+")
_MAX_LISTED = 20
_FIX = "Keep one, or put each in a folder NAME/VERSION/ with a name of its own."


def find_models(folder: Path, root_name: str) -> dict[str, Versions]:
    """The SavedModels, each named after the folder of its versions. `folder` is `root_name`."""
    found = [path for path, files in _walk(folder) if _GRAPH_FILES & set(files)]
    if not found:
        files = (path / name for path, names in _walk(folder) for name in names)
        raise UserError(
            f"There is no saved_model.pb under {folder}, which holds {_listing(files, folder)}. "
            "Export the model with tf.saved_model.save, or define model_fn in code/inference.py."
        )
    numbered = [p for p in found if p != folder and p.name.isascii() and p.name.isdecimal()]
    if not numbered:
        if len(found) > 1:
            raise _ambiguous(found, folder)
        return {root_name if found[0] == folder else found[0].name: {1: found[0]}}
    if others := sorted(set(found) - set(numbered)):
        log.warning("SavedModels with no version number are unused: %s", _listing(others, folder))
    models: dict[str, Versions] = {}
    for path in numbered:
        versions = models.setdefault(root_name if path.parent == folder else path.parent.name, {})
        if int(path.name) in versions or next(iter(versions.values()), path).parent != path.parent:
            raise _ambiguous([*versions.values(), path], folder)
        versions[int(path.name)] = path
    return models


def default_model(names: Collection[str]) -> str | None:
    """The model for requests that name none."""
    chosen = os.environ.get(DEFAULT_SETTING, "").strip()
    if chosen in names:
        return chosen
    if len(names) == 1:
        return next(iter(names))
    if chosen:
        raise UserError(f"{DEFAULT_SETTING} is {chosen!r}. Set it to one of: {_names(names)}.")
    return None


def no_default(names: Collection[str]) -> str:
    return f"There are several models: {_names(names)}. Choose one with {DEFAULT_SETTING}"


def _names(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    entered = set()
    for parent, children, files in os.walk(folder, onerror=_unreadable, followlinks=True):
        real = os.path.realpath(parent)
        # What a SavedModel carries as assets, and the script's own files, are not to be served.
        private = {"assets", "assets.extra", "variables"} if _GRAPH_FILES & set(files) else set()
        if parent == str(folder):
            private.add("code")
        children[:] = [] if real in entered else sorted(set(_visible(children)) - private)
        entered.add(real)
        yield Path(parent), _visible(files)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not _IGNORED_NAMES.fullmatch(name))


def _unreadable(error: OSError) -> None:
    log.warning("Cannot look for a SavedModel in %s: %s", error.filename, error.strerror)


def _ambiguous(paths: list[Path], folder: Path) -> UserError:
    listing = _listing(paths, folder)
    return UserError(f"Cannot tell which SavedModel in {folder} to serve: {listing}. {_FIX}")


def _listing(paths: Iterable[Path], folder: Path) -> str:
    names = ["the top folder" if p == folder else str(p.relative_to(folder)) for p in paths]
    return some_of(names, _MAX_LISTED) or "nothing"
