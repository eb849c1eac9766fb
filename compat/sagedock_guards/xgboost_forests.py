"""Gives a forest from before XGBoost 1.6 its number of trees in a round, which it did not store.

Later versions take each tree for a round, so `best_iteration` would select only the first few.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

_SIZE = re.compile(rb'"num_parallel_tree":\s*"(\d+)"')


def size_of(content: bytearray, notes: Mapping[str, Any]) -> int:
    """By a pickle's settings, or else by the best round, which was noted in rounds and in trees."""
    configured, best = _SIZE.search(content), notes.get("best_iteration")
    noted = 1 if best is None else int(notes.get("best_ntree_limit") or 0) // (int(best) + 1)
    return max(noted, int(configured[1]) if configured else 1)


def regroup(booster: Any, size: int, load_model: Callable[[Any, bytearray], None]) -> None:
    """Edits the model, since XGBoost ignores the parameter once there are trees."""
    saved = json.loads(booster.save_raw("json"))
    outer = saved["learner"]["gradient_booster"]
    model = outer.get("gbtree", outer)["model"]
    if not (classes := model.get("tree_info")):
        return
    if 1 in classes:  # which is surer: 1.3.1 and 1.3.2 noted the trees of all classes
        size = classes.index(1)
    if len(classes) % (size * (max(classes) + 1)):
        raise ValueError("The forest's rounds differ in their numbers of trees.")
    model["gbtree_model_param"]["num_parallel_tree"] = str(size)
    model.pop("iteration_indptr", None)
    attributes = dict(vars(booster))
    load_model(booster, bytearray(json.dumps(saved, separators=(",", ":")).encode()))
    vars(booster).update(attributes)
