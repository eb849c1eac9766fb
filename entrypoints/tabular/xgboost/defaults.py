"""The defaults that a tag's XGBoost had, where the one that runs here may have others."""

import math

import xgboost
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.rows import version_key
from xgboost import collective

# An objective's default metric, and the version that changed it.
_METRICS = {
    "binary:logistic": ("error", (1, 3)),
    "binary:logitraw": ("auc", (1, 4)),
    "multi:softmax": ("merror", (1, 3)),
    "multi:softprob": ("merror", (1, 3)),
    "reg:gamma": ("gamma-nloglik", (2,)),
}
_MOST_ROWS_FOR_EXACT = 2**22 - 1


def with_defaults(given: dict[str, object], image: AwsImage, rows: int) -> dict[str, object]:
    version, objective, parameters = image.xgboost_version, given.get("objective"), dict(given)
    metric, changed = _METRICS.get(str(objective), ("", ()))
    if version < changed:
        parameters.setdefault("eval_metric", [metric])
    if version < (1, 3) and objective == "binary:logitraw":  # whose base_score was a probability
        chance = float(str(given.get("base_score", 0.5)))
        if not 0 < chance < 1:
            raise UserError(f"base_score is {chance}. Give a probability, between 0 and 1.")
        parameters["base_score"] = math.log(chance / (1 - chance))
    if version < (2,) <= version_key(xgboost.__version__):
        if objective != "reg:absoluteerror":  # the only one that estimated its intercept
            parameters.setdefault("base_score", 0.5)
        chooses = given.get("booster") != "gblinear" and "updater" not in given
        if chooses and given.get("tree_method", "auto") == "auto":
            is_small = rows <= _MOST_ROWS_FOR_EXACT and collective.get_world_size() == 1
            # The exact method no longer samples columns for each node.
            can_be_exact = float(str(given.get("colsample_bynode", 1))) == 1
            parameters["tree_method"] = "exact" if is_small and can_be_exact else "approx"
    return parameters
