"""The hyperparameters that each of AWS's tags takes, and their values."""

import ast
import re
from collections.abc import Iterator

from sagedock_contract.errors import UserError

Version = tuple[int, ...]

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}
OBJECTIVE_METRIC = "_tuning_objective_metric"


def _each(groups: dict[str, str]) -> dict[str, str]:
    return {name: rule for rule, names in groups.items() for name in names.split()}


INTEGERS = _each(
    {
        "[0, 1]": "csv_weights one_drop refresh_leaf silent",
        "[0, 3]": "verbosity",
        "[0, +inf)": "max_bin max_depth max_leaves",
        "[1, +inf)": "early_stopping_rounds nthread num_parallel_tree num_round",
        "[2, +inf)": "num_class prob_buffer_row",
        "(-2147483648, 2147483647)": "seed",
    }
)
REALS = _each(
    {
        "[0, 1]": "eta lambda_bias rate_drop skip_drop",
        "(0, 1]": "colsample_bylevel colsample_bynode colsample_bytree subsample",
        "(0, 1)": "sketch_eps",
        "(1, 2)": "tweedie_variance_power",
        "(0, +inf)": "scale_pos_weight",
        "[0, +inf)": """aft_loss_distribution_scale alpha base_score gamma lambda max_delta_step
            min_child_weight""",
    }
)
_METRICS = """accuracy aft-nloglik auc aucpr balanced_accuracy cox-nloglik error f1 f1_binary
    f1_macro gamma-deviance gamma-nloglik interval-regression-accuracy logloss mae map mape merror
    mlogloss mphe mse ndcg poisson-nloglik precision precision_macro precision_micro r2 recall
    recall_macro recall_micro rmse rmsle tweedie-nloglik"""
_CHOICES = {
    "aft_loss_distribution": "extreme logistic normal",
    "booster": "dart gblinear gbtree",
    "deterministic_histogram": "true false",
    "dsplit": "col row",
    "eval_metric": _METRICS,
    "grow_policy": "depthwise lossguide",
    "normalize_type": "forest tree",
    "objective": """binary:hinge binary:logistic binary:logitraw count:poisson multi:softmax
        multi:softprob rank:map rank:ndcg rank:pairwise reg:absoluteerror reg:gamma reg:linear
        reg:logistic reg:pseudohubererror reg:squarederror reg:squaredlogerror reg:tweedie
        survival:aft survival:cox""",
    "predictor": "auto cpu_predictor gpu_predictor",
    "process_type": "default update",
    "sample_type": "uniform weighted",
    "sampling_method": "gradient_based uniform",
    "save_model_on_termination": "true false",
    "single_precision_histogram": "true false",
    "tree_method": "approx auto exact gpu_hist hist",
    "updater": """coord_descent distcol grow_colmaker grow_histmaker grow_local_histmaker
        grow_skmaker prune refresh shotgun sync""",
    "use_dask_gpu_training": "true false",
    OBJECTIVE_METRIC: _METRICS,
}
# An example of each, and the tree methods of which one must be named beside it.
_CONSTRAINTS = {
    "interaction_constraints": ("[[1, 2], [3, 4]], with features from 1 up", "exact hist approx"),
    "monotone_constraints": ("(1, 0, -1)", "exact hist"),
}
NAMES = (*INTEGERS, *REALS, *_CHOICES, *_CONSTRAINTS)

# The names and values that came with a tag, and those that went.
_ADDED = {
    (1,): """interaction_constraints monotone_constraints save_model_on_termination
        reg:squaredlogerror rmsle""",
    (1, 2): """aft_loss_distribution aft_loss_distribution_scale deterministic_histogram
        single_precision_histogram gpu_hist gpu_predictor predictor=auto reg:pseudohubererror
        survival:aft aft-nloglik interval-regression-accuracy mphe r2""",
    (1, 2, 2): "f1_binary f1_macro",
    (1, 3): """prob_buffer_row sampling_method balanced_accuracy mape precision precision_macro
        precision_micro recall recall_macro recall_micro""",
    (1, 5): "use_dask_gpu_training",
    (1, 7): "reg:absoluteerror",
}
_REMOVED = {(1, 2): "silent", (1, 7): "single_precision_histogram grow_local_histmaker"}


def lacked_by(version: Version) -> set[str]:
    later = [words for first, words in _ADDED.items() if version < first]
    gone = [words for first, words in _REMOVED.items() if version >= first]
    return set(" ".join(later + gone).split())


def validate(given: dict[str, str], version: Version) -> None:
    """Refuse the values that the tag does. The names must be known."""
    for name, text in given.items():
        if wanted := _unmet(name, text, version):
            raise UserError(f"Hyperparameter {name}: {text!r} is not {wanted}, as AWS requires.")
    for conflict in _conflicts(given, version):
        raise UserError(f"AWS's image refuses these hyperparameters. {conflict}")


def _unmet(name: str, text: str, version: Version) -> str:
    """What the value should have been, if it is not that."""
    if interval := INTEGERS.get(name) or REALS.get(name):
        kind = "whole number" if name in INTEGERS else "number"
        return "" if _is_within(text, interval, name in INTEGERS) else f"a {kind} in {interval}"
    if name in _CONSTRAINTS:
        return "" if _is_constraint(name, text) else f"like {_CONSTRAINTS[name][0]}"
    lacked = lacked_by(version)
    choices = [each for each in _CHOICES[name].split() if not {each, f"{name}={each}"} & lacked]
    if name == OBJECTIVE_METRIC:
        choices = [f"validation:{each}" for each in choices]
    is_list = name in ("eval_metric", "updater")
    values = text.split(",") if is_list else [text]
    if name == "eval_metric":
        values = [re.sub(r"^ *(error|map|ndcg) *@ *[-+]?[\d.]+ *$", r"\1", each) for each in values]
    kind = "a list, with commas and no spaces," if is_list else "one"
    return "" if set(values) <= set(choices) else f"{kind} of {', '.join(choices)}"


def _is_within(text: str, interval: str, is_whole: bool) -> bool:
    try:
        value = int(text) if is_whole else float(text)
    except ValueError:
        return False
    low, high = map(float, interval[1:-1].split(","))
    is_an_end = (value, interval[0]) == (low, "[") or (value, interval[-1]) == (high, "]")
    return low < value < high or is_an_end


def _is_constraint(name: str, text: str) -> bool:
    try:
        value = ast.literal_eval(text)
        if name == "monotone_constraints":
            return set(value) <= {-1, 0, 1}
        return all(feature >= 1 for group in value for feature in group)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False


def _conflicts(given: dict[str, str], version: Version) -> Iterator[str]:
    objective, metrics = given.get("objective", ""), given.get("eval_metric", "").split(",")
    for name, (_, methods) in _CONSTRAINTS.items():
        if name in given and given.get("tree_method") not in methods.split():
            yield f"{name} needs tree_method. Set that to {' or '.join(methods.split())}."
    if objective.startswith("multi:") and "num_class" not in given:
        yield f"{objective} needs num_class. Give the number of classes."
    if "eval_metric" in given and not objective and version >= (1, 2):
        yield "eval_metric needs objective. Give one, such as reg:squarederror."
    if "auc" in metrics and not objective.startswith(("binary:", "rank:")):
        yield "The metric auc needs a binary: or rank: objective. Choose another metric."
    if "aft-nloglik" in metrics and objective != "survival:aft":
        yield "The metric aft-nloglik needs the objective survival:aft. Choose another metric."
    if "updater" in given:
        updaters, linear = given["updater"].split(","), {"coord_descent", "shotgun"}
        if given.get("booster") == "gblinear":
            if given["updater"] not in linear:
                yield "With gblinear, set updater to coord_descent or shotgun."
        elif given.get("process_type") == "update":
            if not set(updaters) <= {"prune", "refresh"}:
                yield "With process_type=update, set updater to prune, refresh or both."
        else:
            growers = [each for each in updaters if re.match("distcol|grow_(?!sk)", each)]
            if linear & set(updaters) or len(growers) > 1:
                yield "For trees, updater takes one that grows them, and none of gblinear's."
