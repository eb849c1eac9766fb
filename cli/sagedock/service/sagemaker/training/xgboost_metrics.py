"""The metrics that SageMaker defines for its XGBoost image, with or without a script."""

from sagedock.platform.jobs.metrics import MAX_METRICS
from sagedock.service.sagemaker.training.inputs import hyperparameter
from sagedock.service.state.records import Record

_MAXIMIZED = """
    accuracy auc aucpr balanced_accuracy f1 f1_binary f1_macro map ndcg precision precision_macro
    precision_micro r2 recall recall_macro recall_micro
"""
_MINIMIZED = """
    aft-nloglik cox-nloglik error gamma-deviance gamma-nloglik interval-regression-accuracy logloss
    mae mape merror mlogloss mphe mse poisson-nloglik rmse rmsle tweedie-nloglik
"""
DIRECTIONS = {
    name: direction
    for direction, names in (("Maximize", _MAXIMIZED), ("Minimize", _MINIMIZED))
    for name in names.split()
}
_COMMON = """
    accuracy auc aucpr balanced_accuracy error f1 f1_binary f1_macro logloss mae map merror
    mlogloss mse ndcg precision r2 recall rmse
"""
# The objectives whose default metric is not among those.
_DEFAULTS = {
    "count:poisson": "poisson-nloglik",
    "reg:gamma": "gamma-nloglik",
    "reg:pseudohubererror": "mphe",
    "reg:squaredlogerror": "rmsle",
    "survival:cox": "cox-nloglik",
}


def metric_definitions(request: Record) -> list[Record]:
    """Those that the job names come first, since a job can have only so many."""
    objective = hyperparameter(request, "_tuning_objective_metric").partition(":")[2]
    default = _DEFAULTS.get(hyperparameter(request, "objective"), "")
    named = map(str.strip, (hyperparameter(request, "eval_metric") or default).split(","))
    return [
        {"Name": f"{channel}:{name}", "Regex": rf"\[\d+\].*#011{channel}-{name}:([-+.\w]+)"}
        for name in dict.fromkeys((objective, *named, *_COMMON.split()))
        if name in DIRECTIONS
        for channel in ("train", "validation")
    ][:MAX_METRICS]
