"""A scikit-learn model, whose classes are imported as it is unpickled."""

from typing import Any

import joblib  # type: ignore[import-not-found]


def model_fn(model_dir: str) -> Any:
    return joblib.load(f"{model_dir}/model.joblib")


def predict_fn(rows: Any, model: Any) -> Any:
    return model.predict(rows)
