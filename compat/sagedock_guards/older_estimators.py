"""Lets scikit-learn 1.0.2 load the estimators of 0.23 to 1.0.1, which cannot run on its Python.

A test fits every estimator with those versions, and compares the answers here.
"""

import functools
import inspect
import sys
from importlib import import_module
from typing import Any

from sagedock_contract.model_versions import SKLEARN_FOR_OLDER

# These would fail at a request, or answer differently.
_CHANGED_IN_102 = "RidgeClassifierCV"
_CHANGED_AFTER_24 = f"{_CHANGED_IN_102} HalvingGridSearchCV HalvingRandomSearchCV NMF"
_CHANGED_AFTER_23 = f"""{_CHANGED_AFTER_24} CalibratedClassifierCV CCA
    HistGradientBoostingClassifier HistGradientBoostingRegressor MissingIndicator PLSCanonical
    PLSRegression PLSSVD SparseCoder
"""
_RENAMED = {
    "GaussianNB": {"sigma_": "var_"},
    "IsotonicRegression": {"_necessary_X_": "X_thresholds_", "_necessary_y_": "y_thresholds_"},
    "KernelPCA": {"alphas_": "eigenvectors_", "lambdas_": "eigenvalues_"},
}


def guard(package: Any) -> None:
    """Put back the names under which pickles look for two things that have moved."""
    if sys.modules["sklearn"].__version__ != SKLEARN_FOR_OLDER:
        return
    if package.__name__ == "sklearn.preprocessing":
        package._data.PolynomialFeatures = package.PolynomialFeatures
    else:
        moved = import_module("sklearn.metrics._dist_metrics")
        sys.modules["sklearn.neighbors._dist_metrics"] = moved


def is_safe(kind: type, saved_by: str) -> bool:
    changed = {"0.23": _CHANGED_AFTER_23, "0.24": _CHANGED_AFTER_24}.get(
        saved_by[:4], _CHANGED_IN_102
    )
    return kind.__name__ not in changed.split()


def upgraded(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    renamed = _RENAMED.get(kind.__name__, {})
    state = {renamed.get(name, name): value for name, value in state.items()}
    if kind.__name__ == "ColumnTransformer":
        state |= _column_names(state)
    elif kind.__name__ == "OrdinalEncoder":
        state["_missing_indices"] = {}
    elif kind.__name__ == "PolynomialFeatures":
        state |= {"_min_degree": 0, "_max_degree": state["degree"]}
        state["_n_out_full"] = state.get("n_output_features_")
    return defaults_of(kind) | state


def defaults_of(kind: type) -> dict[str, Any]:
    """A parameter that came later does by default what was done without it."""
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _column_names(state: dict[str, Any]) -> dict[str, Any]:
    """Without these, columns in another order would be taken by position, in silence."""
    names = state.get("_feature_names_in")
    if names is None or not all(isinstance(name, str) for name in names):
        return {}
    frame = import_module("pandas").DataFrame(columns=names)
    find = import_module("sklearn.utils")._get_column_indices
    places = {name: find(frame, columns) for name, _, columns in state["transformers_"]}
    return {"feature_names_in_": names, "_transformer_to_input_indices": {"remainder": []} | places}


def accept_newer_generators() -> None:
    """AWS's images pair these versions with NumPy 1.24, whose pickles pass one more argument."""
    module = import_module("numpy.random._pickle")
    for name in ("__randomstate_ctor", "__generator_ctor"):
        if len(inspect.signature(create := getattr(module, name)).parameters) == 1:
            setattr(module, name, _ignoring_second(create))


def _ignoring_second(create: Any) -> Any:
    return functools.wraps(create)(lambda *arguments: create(*arguments[:1]))
