"""Script mode. Its hooks get arrays, or a DMatrix where the model is XGBoost's own."""

import functools
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import xgboost

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.media_types import CSV, essence
from sagedock_contract.tables import Features
from sagedock_serving.adapters import Adapter
from sagedock_serving.adapters.tabular import boosters
from sagedock_serving.adapters.tabular.algorithm import AlgorithmMode
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.context import Context
from sagedock_serving.handling.handler import Handler
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

_MISFIT = re.compile(
    r"features, but|Expected 2D array|Found array with|Input X? ?contains|Feature shape mismatch"
    r"|could not convert string|arrays of bytes/strings|dtypes for data must|Found unknown categ"
    r"|columns using strings"
)


class Tabular(Adapter):
    usual_imports = ("joblib", "pandas", "sklearn.ensemble", "sklearn.linear_model")

    def __init__(self) -> None:
        self._booster: Any = None
        self._features = Features()
        self._gives_dmatrix = self._gives_rows = self._gives_frame = False
        self._is_xgboost_tag = self._squeezes = self._predicts = False

    def gpu_count(self) -> int:
        return 0

    def start_worker(self, gpu: int | None) -> None:
        """Do nothing: there is no device to choose, and the generator is NumPy's."""

    def native_handler(
        self,
        script: ModuleType | None,
        artifact: OpenedArtifact,
        context: Context,
        settings: Settings,
    ) -> Handler | None:
        if script or artifact.manifest or settings.default_handler:
            if hasattr(script, "execution_parameters_fn"):
                log.warning(
                    "execution_parameters_fn is not called. Tune the transform job instead."
                )
            return None
        log.info("Model %r: no %s; XGBoost's algorithm mode", context.model_name, settings.program)
        return AlgorithmMode(artifact.folder, settings)

    def load_model(self, folder: Path, named_file: str) -> Any:
        raise UserError("The script has no model_fn. Define one that loads and returns the model.")

    def note_model(self, model: Any, settings: Settings) -> None:
        self._booster = model if isinstance(model, xgboost.Booster) else None
        # Such as a dictionary of boosters, which the script's predict_fn takes apart.
        image = AwsImage.from_environment()
        holds_boosters = image.is_xgboost and not hasattr(model, "predict")
        self._gives_dmatrix = self._booster is not None or holds_boosters
        self._gives_rows = settings.multi_model
        self._is_xgboost_tag = self._gives_dmatrix and image.for_algorithm().is_xgboost
        self._squeezes = image.is_scikit_learn and not (self._gives_dmatrix or self._gives_rows)
        if self._booster is not None:
            self._features = boosters.features_of(model)
        else:
            self._features = Features(takes_missing=True) if holds_boosters else _features_of(model)
        self._gives_frame = bool(self._features.names) and _has_pipeline(model)

    def prepare_model(self, model: Any) -> Any:
        if not hasattr(model, "predict"):
            raise UserError(
                f"model_fn returned {type(model).__name__}, which has no predict method. "
                "Return the model, or define predict_fn."
            )
        self._predicts = True
        return model

    def body_type(self, settings: Settings) -> type[bytes] | type[bytearray]:
        """The class that Flask gives for one model on AWS, or Multi Model Server for many."""
        return bytearray if settings.multi_model else bytes

    def decode(self, body: bytes, content_type: str | None, file_layout: str | None) -> Any:
        rows = boosters.decode(
            body, content_type, file_layout, self._features, self._is_xgboost_tag
        )
        # AWS's scikit-learn image gives one row or one column of CSV a single dimension.
        if self._squeezes and 1 in rows.shape and essence(content_type or "") == CSV:
            if not self._predicts:
                return rows.squeeze()
            _warn_of_one_dimension()
        return rows

    def from_numpy(self, array: Any) -> Any:
        if self._gives_dmatrix:
            return boosters.to_dmatrix(array, self._features.width)
        is_text = array.dtype.kind in "OU"
        # To a model with no columns, such as a vectorizer, each text is a record.
        if self._gives_rows and array.ndim == 1 and (self._features.width or not is_text):
            array = np.atleast_2d(array)
        return self._as_frame(array) if is_text else array

    def predict(self, data: Any, model: Any) -> Any:
        options = {} if self._booster is None else {"validate_features": False}
        return model.predict(self._as_frame(data) if self._gives_frame else data, **options)

    def tensor_to_numpy(self, value: Any) -> Any:
        return value

    def is_misfit(self, error: BaseException) -> bool:
        if isinstance(error, AttributeError):  # from a vectorizer that got no text
            return str(error).endswith("has no attribute 'lower'")
        if isinstance(error, TypeError):  # from an encoder of texts that got a number
            return "not supported between instances of 'str' and" in str(error)
        return isinstance(error, ValueError) and bool(_MISFIT.search(str(error)))

    def _as_frame(self, data: Any) -> Any:
        """A DataFrame with the model's names, if these are rows that fit them."""
        names = self._features.names
        if not (names and isinstance(data, np.ndarray) and data.shape[1:] == (len(names),)):
            return data
        import pandas

        return pandas.DataFrame(data, columns=names).infer_objects()


@functools.cache
def _warn_of_one_dimension() -> None:
    log.warning(
        "AWS's image would give this CSV of one row or column to predict() with one dimension, "
        "which most estimators refuse. This is logged only once."
    )


def _features_of(model: Any) -> Features:
    """What an estimator in scikit-learn's style has noted of its training data."""
    try:
        names = tuple(map(str, getattr(model, "feature_names_in_", ())))
        width = int(getattr(model, "n_features_in_", len(names)))
    except Exception:  # A wrapper's `__getattr__` may raise or return anything.
        width, names = 0, ()
    has_encoder = any(hasattr(part, "categories") for part in _parts(model))
    # A DataFrame has float64, and its pipeline may compare values in any step.
    needs_float64 = has_encoder or (bool(names) and _has_pipeline(model))
    return Features(width, names, takes_text=True, needs_float64=needs_float64)


def _has_pipeline(model: Any) -> bool:
    """Whether it has a pipeline, whose steps may pick columns by name. An array is quicker."""
    return any(hasattr(part, "steps") for part in _parts(model))


def _parts(model: Any) -> list[Any]:
    """An estimator, and its parameters at any depth. A model of another kind has none."""
    try:
        return [model, *model.get_params().values()]
    except Exception:
        return []
