"""The hyperparameters of AWS's XGBoost algorithm."""

import difflib
from dataclasses import dataclass

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.config import HYPERPARAMETERS_FILE, read_hyperparameters
from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import is_reserved
from sagedock_contract.json_files import read_object
from sagedock_contract.paths import Layout

import rules
from metrics import EXTRA_METRICS, UNWEIGHTED_METRICS
from rules import OBJECTIVE_METRIC

# XGBoost has these, but none of AWS's tags takes them.
_WITHOUT_A_TAG = ("feature_selector", "huber_slope", "top_k")
_NUMBERS = (*rules.INTEGERS, *rules.REALS, "huber_slope", "top_k")
_NOT_FOR_XGBOOST = f"""
    csv_weights early_stopping_rounds eval_metric num_round save_model_on_termination silent
    use_dask_gpu_training {OBJECTIVE_METRIC}
"""
# Values that XGBoost has dropped or that need a GPU, and what does their work here.
_RENAMED = {"reg:linear": "reg:squarederror", "gpu_hist": "hist", "gpu_predictor": "auto"}


@dataclass(frozen=True)
class Settings:
    parameters: dict[str, object]
    """For XGBoost, with the metrics that it computes."""
    extra_metrics: list[str]
    stopping_metric: str | None
    rounds: int
    early_stopping_rounds: int
    has_weights: bool
    saves_when_stopped: bool


def read_settings(layout: Layout, image: AwsImage, is_literal: bool) -> Settings:
    given, version = _read(layout, is_literal), image.xgboost_version
    _require_names(given, image)
    if image.is_xgboost:
        rules.validate(given, version)
    for name in given.keys() & _NUMBERS:
        try:
            float(given[name])
        except ValueError:  # XGBoost's own error would not name it
            raise UserError(f"{name} is {given[name]!r}. Give a number.") from None
    objective = given.get(OBJECTIVE_METRIC, "").partition(":")[2]
    named = [name.strip() for name in given.get("eval_metric", "").split(",")]
    metrics = [name for name in dict.fromkeys(named) if name not in ("", objective)]
    metrics += [objective] if objective else []
    is_old = version < (1, 3)
    ours = EXTRA_METRICS + (UNWEIGHTED_METRICS if image.is_xgboost and not is_old else ())
    if is_old:  # These stop on the metric that they print last, even in a tuning job.
        metrics = sorted(sorted(metrics) if objective else metrics, key=ours.__contains__)
    parameters: dict[str, object] = {
        name: _RENAMED.get(text, text)
        for name, text in given.items()
        if name not in _NOT_FOR_XGBOOST.split()
    }
    if own := [name for name in metrics if name not in ours]:
        parameters["eval_metric"] = own
    return Settings(
        parameters,
        [name for name in metrics if name in ours],
        metrics[-1] if metrics else None,
        _count(given, "num_round", least=1),
        _count(given, "early_stopping_rounds", least=0),
        bool(_count(given, "csv_weights", least=0)),
        given.get("save_model_on_termination", "").lower() == "true",
    )


def _read(layout: Layout, is_literal: bool) -> dict[str, str]:
    """Each one's text. Taken literally, it keeps any quotes and capitals, as on AWS."""
    stored, given = read_object(layout.config / HYPERPARAMETERS_FILE), {}
    for name, each in read_hyperparameters(layout).items():
        text = each.text.lower() if each.text in ("True", "False") else each.text
        if name == OBJECTIVE_METRIC or not is_reserved(name):
            given[rules.ALIASES.get(name, name)] = str(stored[name]) if is_literal else text
    return given


def _require_names(given: dict[str, str], image: AwsImage) -> None:
    known = {*rules.NAMES, *_WITHOUT_A_TAG}
    if image.is_xgboost:
        known = set(rules.NAMES) - rules.lacked_by(image.xgboost_version)
    for name in sorted(given.keys() - known):
        if name in ("_kfold", "_nfold", "_num_cv_round"):
            raise UserError(f"sagedock has no cross-validation. Leave out {name}.")
        similar = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
        fix = f"Did you mean {similar[0]}?" if similar else "Leave it out."
        subject = image if image.is_xgboost else "XGBoost's algorithm mode"
        raise UserError(f"Extraneous hyperparameter found: {subject} has no {name}. {fix}")
    if "num_round" not in given:
        raise UserError("Missing required hyperparameter: num_round. Give it, such as 100.")


def _count(given: dict[str, str], name: str, least: int) -> int:
    text = given.get(name, "0").strip()
    if not (text.isdecimal() and int(text) >= least):
        raise UserError(f"{name} is {text!r}. Give a whole number from {least}.")
    return int(text)
