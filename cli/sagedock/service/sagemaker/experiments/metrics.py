"""The SageMaker Metrics service, through which runs log their metrics."""

import math
from collections import defaultdict

from sagedock.service.account import Account, by_name
from sagedock.service.sagemaker.experiments import components, jobs
from sagedock.service.sagemaker.kinds import TRAINING, TRIAL_COMPONENT, named_in
from sagedock.service.state.records import Record
from sagedock.service.state.run_metrics import Point

_PERIODS = {"OneMinute": 60, "FiveMinute": 300, "OneHour": 3600, "IterationNumber": 1}


def batch_put_metrics(account: Account, request: Record) -> Record:
    with account.records.transaction():
        name = named_in(account, TRIAL_COMPONENT, request)["TrialComponentName"]
        points = (
            (each["MetricName"], Point(each["Timestamp"], each.get("Step"), each["Value"]))
            for each in request["MetricData"]
        )
        account.run_metrics.add(name, points)
        account.records.update(TRIAL_COMPONENT, name)
    return {}


def batch_get_metrics(account: Account, request: Record) -> Record:
    return {"MetricQueryResults": [_result(account, each) for each in request["MetricQueries"]]}


def _result(account: Account, query: Record) -> Record:
    name, is_by_step = query["ResourceArn"], query["XAxisType"] == "IterationNumber"
    if job := account.records.find(TRAINING, name):
        name = jobs.component_name(TRAINING, job)
    if not (component := account.records.find(TRIAL_COMPONENT, name)):
        return _refused(f"Could not find the trial component of {query['ResourceArn']}.")
    if is_by_step != (query["Period"] == "IterationNumber"):
        return _refused("Give IterationNumber as both the Period and the XAxisType, or as neither.")
    period, groups = _PERIODS[query["Period"]], defaultdict[int, list[float]](list)
    for at, step, value in components.points(account, component, query["MetricName"]):
        x = step if is_by_step else at
        if x is not None and query.get("Start", -math.inf) <= x <= query.get("End", math.inf):
            groups[int(x // period * period)].append(value)
    axis, statistic = sorted(groups), components.STATISTICS[query["MetricStat"]]
    values = [statistic(groups[x]) for x in axis]
    return {"Status": "Complete", "XAxisValues": axis, "MetricValues": values}


def _refused(message: str) -> Record:
    return {"Status": "ValidationError", "Message": message, "XAxisValues": [], "MetricValues": []}


OPERATIONS = by_name(batch_put_metrics, batch_get_metrics)
