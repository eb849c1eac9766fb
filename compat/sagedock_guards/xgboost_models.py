"""Loads another version's model so that it answers alike, or says which version to run.

Left alone, XGBoost cannot unpickle what 0.90 saved. In silence, it misreads four kinds of intercept
and the size of a forest, and drops an estimator's labels and `missing`. This can go when no model
from AWS's images before 3.0-5 is left.
"""

import functools
import inspect
import json
import math
import os
import struct
import weakref
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from sagedock_contract import model_versions
from sagedock_contract.model_versions import UNNUMBERED_XGBOOST, XGBOOST, Writer
from sagedock_contract.rows import version_key
from sagedock_contract.tables import NAMES_ATTRIBUTE
from sagedock_guards import xgboost_forests, xgboost_saving
from sagedock_guards.older_estimators import defaults_of

# Each format has its version at one end.
_END_BYTES = 512
# For a booster loaded from before 2.0: that version, and what was noted beside the trees.
_ORIGINS: "weakref.WeakKeyDictionary[Any, tuple[str, dict[str, Any]]]" = weakref.WeakKeyDictionary()


def guard(module: Any) -> None:
    # A requirements file may bring any version. Those before 1.6 have too few of these calls.
    if version_key(_running()) < (1, 6):
        return
    if module.__name__ == "xgboost.sklearn":
        _guard_estimators(module)
        return
    _guard_loading(module.Booster)
    if version_key(_running()) >= (3, 1):
        xgboost_saving.guard(module.Booster)


@functools.cache
def _running() -> str:
    return Path(str(import_module("xgboost").__file__)).with_name("VERSION").read_text().strip()


def _guard_loading(booster: Any) -> None:
    load_model, restore = booster.load_model, booster.__setstate__

    @functools.wraps(load_model)
    def load(self: Any, fname: Any) -> None:
        is_file = isinstance(fname, str | os.PathLike) and os.path.isfile(os.path.expanduser(fname))
        content = bytearray(Path(fname).expanduser().read_bytes()) if is_file else fname
        if isinstance(content, bytearray):
            _load(self, content, lambda new: load_model(self, fname if new is content else new), {})
        else:
            load_model(self, fname)

    @functools.wraps(restore)
    def unpickle(self: Any, state: dict[str, Any]) -> None:
        if state["handle"] is None:
            restore(self, state)
            return

        def fill(content: bytearray) -> None:
            if _version_of(content) == UNNUMBERED_XGBOOST:  # whose pickle holds a model's file
                load_model(loaded := booster(), content)
                content = loaded.__getstate__()["handle"]
            restore(self, state | {"handle": content})

        _load(self, state["handle"], fill, state)
        # Before 1.4 the names were kept beside the model, and were made up if there were none.
        names = state.get("feature_names")
        if names and list(names) != [f"f{number}" for number in range(len(names))]:
            self.set_attr(**{NAMES_ATTRIBUTE: json.dumps(list(map(str, names)))})

    booster.load_model, booster.__setstate__ = load, unpickle


def _version_of(content: bytearray) -> str | None:
    return model_versions.xgboost_version(bytes(content[:_END_BYTES] + content[-_END_BYTES:]))


def _load(
    booster: Any, content: bytearray, fill: Callable[[bytearray], None], state: dict[str, Any]
) -> None:
    version = _version_of(content) or _running()
    saved, running = version_key(version)[:2], version_key(_running())[:2]
    if running < (3, 1) <= saved:
        content = xgboost_saving.portable(content)
    elif saved < (1, 4) and running >= (3, 1):  # which takes such a linear model for untrained
        content = content.replace(b'"model":{"weights"', b'"model":{"boosted_rounds":1,"weights"')
    try:
        fill(content)
        _ORIGINS.pop(booster, None)
        if saved < (2,):
            notes = booster.attributes()
            notes |= json.loads(notes.get("scikit_learn", "{}"))
            _ORIGINS[booster] = version, notes
            if saved < (1, 6) and (size := xgboost_forests.size_of(content, notes | state)) > 1:
                xgboost_forests.regroup(booster, size, inspect.unwrap(type(booster).load_model))
    except ValueError as error:  # as XGBoost's own is
        if saved == running:
            raise
        raise _refusal(Writer(XGBOOST, version)) from error
    if saved < (1, 3):
        _correct_intercept(booster, saved, bytes(content[:_END_BYTES]))


def _correct_intercept(booster: Any, saved: tuple[int, ...], start: bytes) -> None:
    learner = json.loads(booster.save_config())["learner"]
    objective, header = learner["objective"]["name"], model_versions.binary_header(start)
    if objective == "binary:hinge" and saved < (1,) and header:  # XGBoost has rounded it to a class
        booster.set_param("base_score", struct.unpack_from("<f", header)[0])
    elif objective == "binary:logitraw" and saved >= (1,):  # these saved it as a probability
        chance = float(learner["learner_model_param"]["base_score"].strip("[]"))
        booster.set_param("base_score", math.log(chance / (1 - chance)))


def _refusal(writer: Writer) -> Exception:
    """Of XGBoost's own class, which a script may catch in order to try another format."""
    from sagedock_contract.runtime import matrix

    fix = model_versions.advice([writer], matrix.all_rows(), "tabular")
    if os.environ.get("SAGEDOCK_FRAMEWORK", "tabular") != "tabular":  # which has no XGBoost
        fix = "Pin that version in requirements.txt."
    if writer.loads_in(_running()):
        fix = "It may be damaged, or use what XGBoost has dropped. Train it again."
    error: Exception = import_module("xgboost.core").XGBoostError(
        f"This model was saved by {writer}, and XGBoost {_running()} cannot load it. {fix}"
    )
    return error


def _guard_estimators(module: Any) -> None:
    load_model = module.XGBModel.load_model

    @functools.wraps(load_model)
    def load(self: Any, fname: Any) -> None:
        load_model(self, fname)
        if origin := _ORIGINS.get(self.get_booster()):
            _restore_notes(self, *origin)

    def unpickle(self: Any, state: dict[str, Any]) -> None:
        """An older one lacks the parameters that came later, and would fail at a request."""
        if state.get("missing", 0) is None:
            state["missing"] = math.nan
        for kind in type(self).__mro__:
            if issubclass(kind, module.XGBModel):
                state = defaults_of(kind) | state
        vars(self).update(state)

    class OldLabelEncoder:
        def __setstate__(self, state: object) -> None:
            raise _refusal(Writer(XGBOOST, "1.7 or earlier"))

    module.XGBModel.load_model, module.XGBModel.__setstate__ = load, unpickle
    # XGBoost 2 dropped it, and would answer with the numbers of the classes.
    vars(import_module("xgboost.compat")).setdefault("XGBoostLabelEncoder", OldLabelEncoder)


def _restore_notes(estimator: Any, version: str, notes: dict[str, Any]) -> None:
    """Makes an estimator from an older file answer as it did."""
    if "missing" in notes:
        estimator.missing = math.nan if notes["missing"] is None else notes["missing"]
    labels = notes.get("_le", {}).get("classes_", [])
    is_numbered = labels == list(range(len(labels))) and bool not in map(type, labels)
    if not is_numbered and not hasattr(estimator, "_le"):
        raise _refusal(Writer(XGBOOST, version))
    # These used every tree of a Booster's file, which does not say how many make a round.
    if version_key(version) < (1, 4) and "best_ntree_limit" not in notes:
        estimator.get_booster().set_attr(best_iteration=None)
        vars(estimator.get_booster()).pop("best_iteration", None)
