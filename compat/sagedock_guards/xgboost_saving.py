"""Saves models so that XGBoost before 3.1, as in AWS's images, answers alike or refuses them.

Those versions take a list of intercepts for 0.5, and overlook the weights of DART's trees, both in
silence. This can go once no AWS image has such a version.
"""

import functools
import json
import re
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError


def guard(booster: Any) -> None:
    create, save_raw = booster.__init__, booster.save_raw

    @functools.wraps(create)
    def with_one_intercept(
        self: Any, params: Any = None, cache: Any = None, model_file: Any = None
    ) -> None:
        """Classes share an intercept, as in AWS's versions, which can hold only one."""
        create(self, params, cache, model_file)
        given = dict(params or {})
        has_classes = str(given.get("objective")).startswith("multi:")
        if has_classes and model_file is None and given.get("base_score") is None:
            self.set_param("base_score", 0.5)

    @functools.wraps(save_raw)
    def portable_raw(self: Any, raw_format: str = "ubj") -> bytearray:
        return portable(save_raw(self, raw_format))

    @functools.wraps(booster.save_model)
    def portable_file(self: Any, fname: Any) -> None:
        _note_classes(self)
        path = Path(fname).expanduser()
        path.write_bytes(self.save_raw("json" if path.suffix.lower() == ".json" else "ubj"))

    # Not __getstate__, which XGBoost also uses to copy a model in memory.
    def portable_pickle(self: Any, protocol: int) -> Any:
        reduced: Any = object.__reduce_ex__(self, protocol)
        if (state := reduced[2])["handle"] is not None:
            state["handle"] = portable(state["handle"])
        return reduced

    booster.__init__, booster.__reduce_ex__ = with_one_intercept, portable_pickle
    booster.save_raw, booster.save_model = portable_raw, portable_file


def _note_classes(booster: Any) -> None:
    """Without their number, 1.7's XGBClassifier takes every model for one of two classes."""
    notes = json.loads(booster.attr("scikit_learn") or "{}")
    if notes.get("_estimator_type") == "classifier":
        count = json.loads(booster.save_config())["learner"]["learner_model_param"]["num_class"]
        booster.set_attr(scikit_learn=json.dumps(notes | {"n_classes_": max(2, int(count))}))


def portable(saved: bytearray) -> bytearray:
    """Edits the bytes, since XGBoost offers no way to set these, and a model can be large."""
    form = _Json if saved.startswith(b'{"') else _Ubjson
    lead = form.key(b"learner_model_param") + b"{" + form.key(b"base_score")
    found = re.search(re.escape(lead) + rb'(?:"|SL.{8})\[([^]]*)]"?', saved, re.DOTALL)
    if not found:
        return saved
    first, *others = set(bytes(found[1]).split(b","))
    if not others:
        saved = saved.replace(found[0], lead + form.text(first))

    booster = form.key(b"gradient_booster") + b"{"
    model, name = form.key(b"model") + b"{", form.key(b"name")
    last = b"}" + form.comma + name + form.text(b"gbtree") + b"}"
    start, end = saved.find(booster + model) + len(booster), saved.rfind(last)
    if end < start and others:
        raise UserError(
            "This linear model has an intercept for each target, which XGBoost before 3.1 would "
            "lose in silence. Train it with base_score=0.5."
        )
    weights = saved.rfind(form.key(b"weight_drop"), start, max(start, end))
    if weights < 0 and not others:
        return saved
    # DART's former layout, which every version knows. Old ones refuse it if it has no weights.
    outer = b"" if others else form.comma + saved[weights:end]
    end += len(last)
    dart = form.key(b"gbtree") + b"{" + saved[start:end] + form.comma + name + form.text(b"dart")
    return saved[:start] + dart + outer + b"}" + saved[end:]


class _Json:
    comma = b","

    @staticmethod
    def key(name: bytes) -> bytes:
        return b'"%s":' % name

    @staticmethod
    def text(value: bytes) -> bytes:
        return b'"%s"' % value


class _Ubjson:
    comma = b""

    @staticmethod
    def key(name: bytes) -> bytes:
        return b"L" + len(name).to_bytes(8, "big") + name

    @staticmethod
    def text(value: bytes) -> bytes:
        return b"S" + _Ubjson.key(value)
