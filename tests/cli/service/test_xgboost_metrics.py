import re

import pytest

from sagedock.platform.jobs.metrics import MAX_METRICS
from sagedock.service.sagemaker.training.xgboost_metrics import metric_definitions


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({"eval_metric": "mape,rmsle,error@0.7"}, ["mape", "rmsle"]),
        ({"objective": "count:poisson"}, ["poisson-nloglik"]),
        ({"_tuning_objective_metric": "validation:mphe"}, ["mphe", "rmse"]),
    ],
)
def test_the_metrics_that_a_job_prints_are_recorded(given, names):
    definitions = metric_definitions({"HyperParameters": given})
    assert len(definitions) <= MAX_METRICS
    patterns = {each["Name"]: each["Regex"] for each in definitions}
    for name in names:
        line = f"[3]#011train-{name}:0.10000#011validation-{name}:0.25000"
        assert re.search(patterns[f"validation:{name}"], line)[1] == "0.25000"
