"""XGBoost's algorithm mode, which serves the files of a model with no script."""

import json
import os
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.media_types import CSV, JSON, JSON_LINES_TYPES, LIBSVM_TYPES, essence
from sagedock_contract.model_versions import XGBOOST, writers_of, xgboost_version
from sagedock_contract.rows import version_key
from sagedock_contract.tables import Features
from sagedock_serving import negotiation
from sagedock_serving.adapters.tabular import boosters
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.handling.context import HandlerExchange
from sagedock_serving.handling.handler import ModelCall, Steps
from sagedock_serving.handling.stacking import RowPredictor
from sagedock_serving.settings import Settings

_VOTING = ("multi:softmax", "binary:hinge")
# The second begins an object in protocols 0 and 1. AWS's algorithm wrote those on Python 2.
_PICKLE_STARTS = (pickle.PROTO, b"ccopy_reg\n")


class AlgorithmMode:
    batches = True

    def __init__(self, folder: Path, settings: Settings) -> None:
        if "SAGEMAKER_INFERENCE_OUTPUT" in os.environ:
            raise UserError("sagedock does not support SAGEMAKER_INFERENCE_OUTPUT. Unset it.")
        if version_key(xgboost.__version__) < (1, 6):
            raise UserError(
                f"Algorithm mode cannot serve with XGBoost {xgboost.__version__}. Remove it from "
                "requirements.txt, or define model_fn in code/inference.py."
            )
        self._settings, image = settings, AwsImage.from_environment().for_algorithm()
        self._has_tag, version = image.is_xgboost, image.xgboost_version
        self._boosters = load_model(folder, version)
        self._features = _common_features([each for each, _ in self._boosters])
        learner = json.loads(self._boosters[0][0].save_config())["learner"]
        self._votes = learner["objective"]["name"] in _VOTING
        is_chosen = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT")
        is_usual = is_chosen or (self._has_tag and settings.multi_model)
        self._default_accept = settings.default_accept if is_usual else CSV
        self._ignores_accept = version < (1, 2, 2) and not settings.multi_model
        self._ignores_last_index = version < (1, 2)
        has_lines = settings.in_transform or not self._has_tag
        self._media_types = (CSV, JSON, *(JSON_LINES_TYPES if has_lines else ()))
        self._rows = RowPredictor(self._predict)

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        if not exchange.body.strip():
            exchange.report_status(204)
            return b""
        content_type = _in_full(exchange.headers.get("content-type", ""))
        # A transform that names no type sends this in its place.
        is_unnamed = self._settings.in_transform and content_type == "application/octet-stream"
        content_type = LIBSVM_TYPES[0] if is_unnamed or not content_type else content_type
        if essence(content_type) not in (CSV, *LIBSVM_TYPES):
            raise HttpError(
                415, f"Cannot read {excerpt(content_type)}. Send {CSV} or {LIBSVM_TYPES[0]}."
            )
        media_type = self._choose(_in_full(exchange.headers.get("accept", "")))
        layout = exchange.file_layout(self._settings.in_transform)
        rows = boosters.decode(exchange.body, content_type, layout, self._features, self._has_tag)
        is_one_too_wide = rows.shape[1] == self._features.width + 1
        if self._ignores_last_index and is_one_too_wide and essence(content_type) != CSV:
            rows = rows[:, :-1]
        scores = yield ModelCall(self._rows, rows)
        exchange.add_response_property("content-type", media_type)
        return self._encode(scores.tolist(), media_type)

    def _choose(self, accept: str) -> str:
        if self._ignores_accept:
            return CSV
        for candidate in map(essence, negotiation.acceptable(accept, self._default_accept)):
            if candidate in self._media_types:
                return candidate
        raise HttpError(406, f"Cannot write {excerpt(accept)}. Set Accept to {CSV} or {JSON}.")

    def _predict(self, rows: Any) -> Any:
        matrix = boosters.to_dmatrix(rows, self._features.width)
        predict = partial(xgboost.Booster.predict, data=matrix, validate_features=False)
        scores = np.array([predict(each, iteration_range=(0, n)) for each, n in self._boosters])
        if len(scores) == 1 or not self._votes:
            return scores.mean(axis=0)
        winners = [np.bincount(votes).argmax() for votes in scores.astype(int).T]
        return np.array(winners, scores.dtype)

    def _encode(self, scores: list[Any], media_type: str) -> bytes:
        settings = self._settings
        if settings.in_transform and self._has_tag:  # as Python prints them, whatever the type
            return "".join(f"{each}\n" for each in scores).encode()
        if media_type in JSON_LINES_TYPES:
            return b"".join(json_codec.encode_spaced({"score": each}) + b"\n" for each in scores)
        if media_type == JSON and settings.multi_model:
            return json_codec.encode_spaced(scores)
        if media_type == JSON:
            return json_codec.encode_spaced({"predictions": [{"score": each} for each in scores]})
        if (self._ignores_accept or settings.multi_model) and not settings.in_transform:
            return ",".join(map(str, scores)).encode()
        rows = (each if isinstance(each, list) else [each] for each in scores)
        return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def _in_full(media_type: str) -> str:
    return f"text/{media_type.strip()}" if essence(media_type) in ("csv", "libsvm") else media_type


def load_model(folder: Path, version: tuple[int, ...]) -> list[tuple[Any, int]]:
    """The model's file, or several as an ensemble. Each has its rounds to use, or 0 for all."""
    files = [path for path in sorted(folder.glob("[!.]*")) if path.is_file()]
    if not files:
        raise UserError(
            f"There is no model file in {folder}. Put xgboost-model there, "
            "or define model_fn in code/inference.py."
        )
    is_ensemble = os.environ.get("SAGEMAKER_INFERENCE_ENSEMBLE", "true").lower() == "true"
    files = files if is_ensemble and version >= (1, 2, 2) else files[:1]
    return [_load(path, version) for path in files]


def _common_features(ensemble: list[Any]) -> Features:
    """The features that all the models of an ensemble take, since each gets the same rows."""
    found = list(map(boosters.features_of, ensemble))
    named = {each for each in found if each.names}
    if len(named) > 1 or len({each.width for each in found}) > 1:
        raise UserError(
            "The ensemble's models differ in their features, or in the order of them. "
            "Train them on the same columns, or define model_fn and predict_fn."
        )
    return named.pop() if named else found[0]


def _load(path: Path, version: tuple[int, ...]) -> tuple[Any, int]:
    content = path.read_bytes()
    # A model in XGBoost's binary format may begin with any byte.
    is_pickle = content.startswith(_PICKLE_STARTS) and content.endswith(pickle.STOP)
    try:
        model = pickle.loads(content) if is_pickle else xgboost.Booster({}, [], bytearray(content))
    except Exception as error:
        if any(each.library == XGBOOST for each in writers_of(path)):
            cause = str(error).partition("Stack trace")[0].strip()
            raise UserError(f"Cannot load {path.name}. {cause}") from None
        model = None
    if not isinstance(model, xgboost.Booster):
        raise UserError(
            f"{path} is not a Booster that XGBoost {xgboost.__version__} can load. "
            "Any other model needs a model_fn in code/inference.py."
        )
    # AWS stops at the best round if the model says so as XGBoost did before version 2. From a
    # file, only 1.4 to 1.7 read that, and only if 1.4 or later wrote it.
    if is_pickle:
        best = vars(model).get("best_iteration", model.attr("best_iteration"))
        is_limited = "best_ntree_limit" in vars(model)
    else:
        best, is_limited = model.attr("best_iteration"), (1, 4) <= version < (2,)
        is_limited = is_limited and version_key(xgboost_version(content) or "") >= (1, 4)
    return model, int(best) + 1 if is_limited and best is not None else 0
