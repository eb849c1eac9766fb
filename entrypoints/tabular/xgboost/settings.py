"""The hyperparameters of AWS's XGBoost algorithm."""

import difflib
from dataclasses import dataclass

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import Hyperparameter, is_reserved

from metrics import EXTRA_METRICS

_NUMBERS = """
    aft_loss_distribution_scale alpha base_score colsample_bylevel colsample_bynode colsample_bytree
    eta gamma huber_slope lambda lambda_bias max_bin max_delta_step max_depth max_leaves
    min_child_weight nthread num_class num_parallel_tree prob_buffer_row rate_drop scale_pos_weight
    seed sketch_eps skip_drop subsample top_k tweedie_variance_power verbosity
"""
_FOR_XGBOOST = f"""{_NUMBERS}
    aft_loss_distribution booster deterministic_histogram dsplit eval_metric feature_selector
    grow_policy interaction_constraints monotone_constraints normalize_type objective one_drop
    predictor process_type refresh_leaf sample_type sampling_method single_precision_histogram
    tree_method updater
"""
_FOR_THIS_PROGRAM = """
    csv_weights early_stopping_rounds num_round save_model_on_termination use_dask_gpu_training
"""
# Values that XGBoost has dropped, and what now does their work.
_RENAMED = {"reg:linear": "reg:squarederror", "gpu_hist": "hist"}


@dataclass(frozen=True)
class Settings:
    parameters: dict[str, object]
    """For XGBoost, with the metrics that it knows."""
    metrics: list[str]
    """All that were asked for. The last is the one for early stopping."""
    rounds: int
    early_stopping_rounds: int
    has_weights: bool
    saves_when_stopped: bool


def read_settings(hyperparameters: dict[str, Hyperparameter], image: AwsImage) -> Settings:
    given = {name: each.text for name, each in hyperparameters.items()}
    objective = given.get("_tuning_objective_metric", "").partition(":")[2]
    given = {name: text for name, text in given.items() if not is_reserved(name)}
    if not image.is_xgboost or image.is_xgboost_up_to(1, 0, 1):
        given.pop("silent", None)
    known = f"{_FOR_XGBOOST} {_FOR_THIS_PROGRAM}".split()
    for name in sorted(given.keys() - known):
        if name in ("_kfold", "_num_cv_round"):
            raise UserError(f"sagedock has no cross-validation. Leave out {name}.")
        similar = difflib.get_close_matches(name, known, n=1)
        fix = f"Did you mean {similar[0]}?" if similar else "Leave it out."
        raise UserError(f"XGBoost's algorithm mode has no hyperparameter {name}. {fix}")
    for name in given.keys() & _NUMBERS.split():
        try:
            float(given[name])
        except ValueError:  # XGBoost's own error would not name it
            raise UserError(f"{name} is {given[name]!r}. Give a number.") from None
    if "num_round" not in given:
        raise UserError("The hyperparameter num_round is required. Give it, such as 100.")
    named = [name.strip() for name in given.get("eval_metric", "").split(",")]
    metrics = [name for name in dict.fromkeys(named) if name not in ("", objective)]
    metrics += [objective] if objective else []
    parameters: dict[str, object] = {
        name: _RENAMED.get(text, text)
        for name, text in given.items()
        if name in _FOR_XGBOOST.split() and name != "eval_metric"
    }
    if own := [name for name in metrics if name not in EXTRA_METRICS]:
        parameters["eval_metric"] = own
    return Settings(
        parameters,
        metrics,
        _count(given, "num_round", least=1),
        _count(given, "early_stopping_rounds", least=0),
        bool(_count(given, "csv_weights", least=0)),
        given.get("save_model_on_termination", "").lower() == "true",
    )


def _count(given: dict[str, str], name: str, least: int) -> int:
    text = given.get(name, "0").strip()
    if not (text.isdecimal() and int(text) >= least):
        raise UserError(f"{name} is {text!r}. Give a whole number from {least}.")
    return int(text)
