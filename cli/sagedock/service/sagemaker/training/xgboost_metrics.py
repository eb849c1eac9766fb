"""The metrics that SageMaker records for XGBoost's algorithm mode without being told."""

import re

from sagedock.platform.jobs.metrics import MAX_METRICS
from sagedock.service.sagemaker.training.inputs import hyperparameter
from sagedock.service.state.records import Record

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
    names = dict.fromkeys(filter(None, (objective, *named, *_COMMON.split())))
    return [
        {"Name": f"{channel}:{name}", "Regex": rf"#011{channel}-{re.escape(name)}:([-+.\w]+)"}
        for name in names
        for channel in ("train", "validation")
    ][:MAX_METRICS]
