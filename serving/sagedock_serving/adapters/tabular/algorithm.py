"""XGBoost's algorithm mode, which serves the files of a model with no script."""

import json
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.media_types import CSV, JSON, JSON_LINES_TYPES, LIBSVM_TYPES, essence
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


class AlgorithmMode:
    batches = True

    def __init__(self, folder: Path, settings: Settings) -> None:
        if "SAGEMAKER_INFERENCE_OUTPUT" in os.environ:
            raise UserError("sagedock does not support SAGEMAKER_INFERENCE_OUTPUT. Unset it.")
        self._settings, self._boosters = settings, load_model(folder)
        self._features = _common_features(self._boosters)
        learner = json.loads(self._boosters[0].save_config())["learner"]
        self._votes = learner["objective"]["name"] in _VOTING
        is_chosen = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT")
        self._default_accept = settings.default_accept if is_chosen else CSV
        is_old = AwsImage.from_environment().is_xgboost_up_to(1, 2, 1)
        self._writes_one_line = (is_old or settings.multi_model) and not settings.in_transform
        self._rows = RowPredictor(self._predict)

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        if not exchange.body.strip():
            exchange.report_status(204)
            return b""
        content_type = exchange.headers.get("content-type", "")
        if essence(content_type) not in (CSV, *LIBSVM_TYPES):
            raise HttpError(
                415, f"Cannot read {excerpt(content_type)}. Send {CSV} or {LIBSVM_TYPES[0]}."
            )
        media_type = self._choose(exchange.headers.get("accept", ""))
        layout = exchange.file_layout(self._settings.in_transform)
        rows = boosters.decode(exchange.body, content_type, layout, self._features)
        scores = yield ModelCall(self._rows, rows)
        exchange.add_response_property("content-type", media_type)
        return self._encode(scores.tolist(), media_type)

    def _choose(self, accept: str) -> str:
        for candidate in map(essence, negotiation.acceptable(accept, self._default_accept)):
            if candidate in (CSV, JSON, *JSON_LINES_TYPES):
                return candidate
        raise HttpError(406, f"Cannot write {excerpt(accept)}. Set Accept to {CSV} or {JSON}.")

    def _predict(self, rows: Any) -> Any:
        matrix = boosters.to_dmatrix(rows, self._boosters[0])
        scores = np.array(
            [each.predict(matrix, validate_features=False) for each in self._boosters]
        )
        if len(scores) == 1 or not self._votes:
            return scores.mean(axis=0)
        winners = [np.bincount(votes).argmax() for votes in scores.astype(int).T]
        return np.array(winners, scores.dtype)

    def _encode(self, scores: list[Any], media_type: str) -> bytes:
        if media_type in JSON_LINES_TYPES:
            return b"".join(json_codec.encode({"score": each}) + b"\n" for each in scores)
        if media_type == JSON:
            listed = {"predictions": [{"score": each} for each in scores]}
            return json_codec.encode(scores if self._settings.multi_model else listed)
        if self._writes_one_line:
            return ",".join(map(str, scores)).encode()
        rows = (each if isinstance(each, list) else [each] for each in scores)
        return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def load_model(folder: Path) -> list[Any]:
    """Load the model's file, or several as an ensemble."""
    files = [path for path in sorted(folder.glob("[!.]*")) if path.is_file()]
    if not files:
        raise UserError(
            f"There is no model file in {folder}. Put xgboost-model there, "
            "or define model_fn in code/inference.py."
        )
    is_ensemble = os.environ.get("SAGEMAKER_INFERENCE_ENSEMBLE", "true").lower() == "true"
    return list(map(_load, files if is_ensemble else files[:1]))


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


def _load(path: Path) -> Any:
    content = path.read_bytes()
    try:
        is_pickle = content.startswith(pickle.PROTO)
        model = pickle.loads(content) if is_pickle else xgboost.Booster({}, [], bytearray(content))
    except Exception:
        model = None
    if not isinstance(model, xgboost.Booster):
        raise UserError(
            f"{path} is not a model that XGBoost {xgboost.__version__} can load. If an old XGBoost "
            "saved it, save it as JSON with that version. Any other model needs a model_fn in "
            "code/inference.py."
        )
    return model
