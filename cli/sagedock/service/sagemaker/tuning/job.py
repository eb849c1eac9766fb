"""A tuning job. All that it knows is in its own record and those of its training jobs."""

import math
import random
import time
import uuid
from collections import Counter
from contextlib import suppress

from sagedock.service.account import Account, by_name
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.sagemaker.kinds import TRAINING, TUNING, named_in
from sagedock.service.sagemaker.training import creation
from sagedock.service.sagemaker.training.inputs import job_address
from sagedock.service.sagemaker.training.job import Training
from sagedock.service.sagemaker.tuning.search import Search, Values
from sagedock.service.sagemaker.work import Work, reason_for
from sagedock.service.state.records import Record
from sagedock_contract.errors import UserError

_CONFIG, _OBJECTIVE = "HyperParameterTuningJobConfig", "HyperParameterTuningJobObjective"
_FINAL = "FinalHyperParameterTuningJobObjectiveMetric"
_RESOURCES = "HyperParameterTuningResourceConfig"


def create_hyper_parameter_tuning_job(account: Account, request: Record) -> Record:
    config = request[_CONFIG]
    if _OBJECTIVE not in config or "TrainingJobDefinition" not in request:
        raise invalid(f"Give a TrainingJobDefinition and a {_OBJECTIVE}.")
    static = request["TrainingJobDefinition"].get("StaticHyperParameters", {})
    if both := sorted(static.keys() & set(Search(config).names)):
        raise invalid(f"{both[0]} is both static and tuned. Keep one of the two.")
    algorithm = creation.completed(account, _request_for(request, {}))["AlgorithmSpecification"]
    metric = config[_OBJECTIVE]["MetricName"]
    if metric not in (each["Name"] for each in algorithm.get("MetricDefinitions", [])):
        raise invalid(f"A metric is required for the objective. Add {metric} to MetricDefinitions.")
    if config.get("TrainingJobEarlyStoppingType", "Off") != "Off":
        account.warn("CreateHyperParameterTuningJob", ["TrainingJobEarlyStoppingType"])
    record = account.records.create(
        TUNING,
        request,
        HyperParameterTuningJobStatus="InProgress",
        Strategy=config["Strategy"],
        ResourceLimits=config["ResourceLimits"],
        _seed=config.get("RandomSeed", random.getrandbits(31)),
        **_progress([]),
    )
    return Tuning(account, record).launch()


def list_training_jobs_for_hyper_parameter_tuning_job(account: Account, request: Record) -> Record:
    tuning = named_in(account, TUNING, request)
    by_objective = request.get("SortBy") == "FinalObjectiveMetricValue"
    keep = (lambda job: _FINAL in _summary(tuning, job)) if by_objective else None
    page, token = account.records.page(TRAINING, request | {"_parent": TUNING.arn_of(tuning)}, keep)
    return {"TrainingJobSummaries": [_summary(tuning, job) for job in page], "NextToken": token}


def trials_of(account: Account, tuning: Record) -> list[Record]:
    """Oldest first."""
    jobs = account.records.children(TRAINING, TUNING.arn_of(tuning))
    return [_summary(tuning, job) for job in jobs]


def ranked(trials: list[Record]) -> list[Record]:
    """Those that have an objective, best first."""
    return sorted((each for each in trials if _FINAL in each), key=lambda each: -_score(each))


class Tuning(Work):
    kind = TUNING

    def _work(self) -> None:
        account, search = self.account, Search(self.record[_CONFIG])
        at_once = self.record["ResourceLimits"]["MaxParallelTrainingJobs"]
        while not account.closing.is_set():
            seen, trials = account.records.changes, trials_of(account, self.record)
            progress = _progress(trials)
            if any(self.record.get(key) != value for key, value in progress.items()):
                self._update(**progress)
            running = [each for each in trials if each["TrainingJobStatus"] in Training.unfinished]
            is_stopping = self._refresh() == "Stopping"
            if is_stopping or self._has_enough(trials):
                self._stop_all(running)
            elif len(running) < at_once and self._start_next(search, trials):
                continue
            if not running:
                self._finish(trials, is_stopping)
                return
            account.records.await_change(seen, 1)

    def _has_enough(self, trials: list[Record]) -> bool:
        config, best = self.record[_CONFIG], ranked(trials)[:1]
        seconds = config["ResourceLimits"].get("MaxRuntimeInSeconds", math.inf)
        target = config.get("TuningJobCompletionCriteria", {}).get("TargetObjectiveMetricValue")
        if best and target is not None:
            wanted = {_FINAL: best[0][_FINAL] | {"Value": target}}
            if _score(best[0]) >= _score(wanted):
                return True
        return "_failure" in self.record or time.time() > self.record["CreationTime"] + seconds

    def _start_next(self, search: Search, trials: list[Record]) -> bool:
        """A trial that the service's end interrupted is run again, and counts once."""
        latest = {each["_trial"]: each for each in trials}
        if again := next(filter(_was_interrupted, latest.values()), None):
            number, values = again["_trial"], again["TunedHyperParameters"]
        elif (number := len(latest)) == search.budget:
            return False
        else:
            scored = [(each["TunedHyperParameters"], _score(each)) for each in ranked(trials)]
            values = search.suggest(number, self.record["_seed"], scored)
        name = f"{self.name}-{number + 1:03}-{uuid.uuid4().hex[:8]}"
        ours = {"_parent": self.arn, "TuningJobArn": self.arn, "_trial": number, "_tuned": values}
        request = _request_for(self.record, values)
        request["TrainingJobName"] = name
        if shared := request.get("CheckpointConfig"):  # or each trial would resume another
            request["CheckpointConfig"] = shared | {"S3Uri": job_address(request, shared["S3Uri"])}
        try:
            self.account.call("CreateTrainingJob", request, ours=ours)
        except (ServiceError, UserError) as error:
            self._update(_failure=reason_for(error))
        return True

    def _stop_all(self, running: list[Record]) -> None:
        for each in running:
            if each["TrainingJobStatus"] == "InProgress":
                with suppress(ServiceError):  # it has just ended
                    self.account.call(
                        "StopTrainingJob", {"TrainingJobName": each["TrainingJobName"]}
                    )

    def _finish(self, trials: list[Record], is_stopping: bool) -> None:
        reason = self.record.get("_failure", "")
        if not reason and not is_stopping and not ranked(trials):
            causes = [each["FailureReason"] for each in trials if "FailureReason" in each]
            cause = causes[-1] if causes else "Check the objective's regular expression."
            reason = f"No training job gave a value of the objective metric. {cause}"
        status = "Failed" if reason else "Stopped" if is_stopping else "Completed"
        self._conclude(status, reason, HyperParameterTuningEndTime=time.time())


def _request_for(tuning: Record, values: Values) -> Record:
    definition = dict(tuning["TrainingJobDefinition"])
    objective = {"_tuning_objective_metric": tuning[_CONFIG][_OBJECTIVE]["MetricName"]}
    definition["HyperParameters"] = objective | definition.pop("StaticHyperParameters", {}) | values
    definition.setdefault("ResourceConfig", definition.pop(_RESOURCES, {}))
    for key in ("DefinitionName", "TuningObjective", "HyperParameterRanges"):
        definition.pop(key, None)
    definition["TrainingJobName"] = TUNING.name_of(tuning)
    return definition | {"Tags": tuning.get("Tags", [])}


def _summary(tuning: Record, job: Record) -> Record:
    objective, status = tuning[_CONFIG][_OBJECTIVE], job["TrainingJobStatus"]
    summary = job | {"TuningJobName": TUNING.name_of(tuning), "TunedHyperParameters": job["_tuned"]}
    if status in Training.unfinished:
        return summary | {"ObjectiveStatus": "Pending"}
    if status == "Completed" and "_objective" in job:
        final = objective | {"Value": job["_objective"]}
        return summary | {"ObjectiveStatus": "Succeeded", _FINAL: final}
    return summary | {"ObjectiveStatus": "Failed"}


def _was_interrupted(trial: Record) -> bool:
    """Even one that completed while the service was down has lost its last metrics."""
    return "_interrupted" in trial


def _score(trial: Record) -> float:
    final = trial[_FINAL]
    return float(final["Value"] if final["Type"] == "Maximize" else -final["Value"])


def _progress(trials: list[Record]) -> Record:
    statuses = Counter(
        "RetryableError" if _was_interrupted(each) else each["TrainingJobStatus"] for each in trials
    )
    objectives = Counter(each["ObjectiveStatus"] for each in trials)
    return {
        "TrainingJobStatusCounters": {
            "InProgress": statuses["InProgress"] + statuses["Stopping"],
            "NonRetryableError": statuses["Failed"],
            **{key: statuses[key] for key in ("Completed", "RetryableError", "Stopped")},
        },
        "ObjectiveStatusCounters": {k: objectives[k] for k in ("Succeeded", "Pending", "Failed")},
        "BestTrainingJob": next(iter(ranked(trials)), None),
    }


OPERATIONS = Tuning.stopping() | by_name(
    create_hyper_parameter_tuning_job, list_training_jobs_for_hyper_parameter_tuning_job
)
