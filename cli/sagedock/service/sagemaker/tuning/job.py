"""A tuning job. All that it knows is in its own record and those of its training jobs."""

import math
import random
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from sagedock.cancellation import Cancelled
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.attempts import withdraw
from sagedock.service.sagemaker.experiments.jobs import track
from sagedock.service.sagemaker.kinds import TRAINING, TUNING, named_in
from sagedock.service.sagemaker.states import TuningState, TuningTrial
from sagedock.service.sagemaker.training import creation, xgboost_metrics
from sagedock.service.sagemaker.training.inputs import job_address
from sagedock.service.sagemaker.tuning.criteria import Stagnation
from sagedock.service.sagemaker.tuning.early_stopping import MedianRule
from sagedock.service.sagemaker.tuning.search import Search, Values
from sagedock.service.sagemaker.work import Work, reason_for
from sagedock.service.state.records import Record
from sagedock_contract.errors import UserError

_CONFIG, _OBJECTIVE = "HyperParameterTuningJobConfig", "HyperParameterTuningJobObjective"
_FINAL = "FinalHyperParameterTuningJobObjectiveMetric"
_RESOURCES = "HyperParameterTuningResourceConfig"


@dataclass(frozen=True)
class TrialJob:
    """One of a tuning job's training jobs."""

    summary: Record
    """Its entry in ListTrainingJobsForHyperParameterTuningJob."""
    trial: TuningTrial
    interrupted: bool
    """The service ended before it had an objective, so it is run again."""

    @property
    def name(self) -> str:
        return TRAINING.name_of(self.summary)

    @property
    def status(self) -> str:
        return TRAINING.status_of(self.summary)


def create_hyper_parameter_tuning_job(account: Account, request: Record) -> Record:
    config = request[_CONFIG]
    if _OBJECTIVE not in config or "TrainingJobDefinition" not in request:
        raise invalid(f"Give a TrainingJobDefinition and a {_OBJECTIVE}.")
    static = request["TrainingJobDefinition"].get("StaticHyperParameters", {})
    search = Search(config)
    rules.check("search space", {"strategy": config["Strategy"], "trials": search.budget})
    if both := sorted(static.keys() & set(search.names)):
        raise invalid(f"{both[0]} is both static and tuned. Keep one of the two.")
    algorithm = creation.completed(account, _request_for(request, {}))[0]["AlgorithmSpecification"]
    metric = config[_OBJECTIVE]["MetricName"]
    is_defined = metric in (each["Name"] for each in algorithm.get("MetricDefinitions", []))
    if creation.is_xgboost(account, algorithm["TrainingImage"]):
        direction = is_defined and xgboost_metrics.DIRECTIONS[metric.partition(":")[2]]
        facts = {"objective": config[_OBJECTIVE], "direction": direction, "names": search.names}
        rules.check("xgboost tuning", facts)
    if not is_defined:
        raise invalid(f"A metric is required for the objective. Add {metric} to MetricDefinitions.")
    record = account.records.create(
        TUNING,
        request,
        TuningState(seed=config.get("RandomSeed", random.getrandbits(31))),
        HyperParameterTuningJobStatus="InProgress",
        Strategy=config["Strategy"],
        ResourceLimits=config["ResourceLimits"],
        **_progress([]),
    )
    return TuningWork(account, record).launch()


def list_training_jobs_for_hyper_parameter_tuning_job(account: Account, request: Record) -> Record:
    tuning = named_in(account, TUNING, request)
    by_objective = request.get("SortBy") == "FinalObjectiveMetricValue"

    def summary(job: Record) -> Record:
        return _trial_job(account, tuning, job).summary

    keep = (lambda job: _FINAL in summary(job)) if by_objective else None
    page, token = account.records.page(TRAINING, request, keep, TUNING.arn_of(tuning))
    return {"TrainingJobSummaries": list(map(summary, page)), "NextToken": token}


def trials_of(account: Account, tuning: Record) -> list[TrialJob]:
    """A tuning job's training jobs, oldest first."""
    with account.records.transaction():
        jobs = account.records.children(TRAINING, TUNING.arn_of(tuning))
        return [_trial_job(account, tuning, job) for job in jobs]


def ranked(trials: list[TrialJob]) -> list[Record]:
    """The summaries of the trials that have an objective, best first."""
    scored = (each.summary for each in trials if _FINAL in each.summary)
    return sorted(scored, key=lambda each: -_score(each))


class TuningWork(Work[TuningState]):
    """Creates a tuning job's trials, until it has enough."""

    kind = TUNING

    def _work(self) -> None:
        account, search = self.account, Search(self.record[_CONFIG])
        at_once = self.record["ResourceLimits"]["MaxParallelTrainingJobs"]
        rule = MedianRule(account.logs, self.record[_CONFIG][_OBJECTIVE])
        while not account.closing.is_set():
            seen, trials = account.records.changes, trials_of(account, self.record)
            progress = _progress(trials)
            if any(self.record.get(key) != value for key, value in progress.items()):
                self._update(**progress)
            running = [each for each in trials if each.status in Work.unfinished]
            is_stopping = self._refresh() == "Stopping"
            if is_stopping or self._has_enough(trials):
                self._stop_all(running)
            elif len(running) < at_once and self._start_next(search, trials):
                continue
            elif _stops_early(self.record):
                completed = [each.name for each in trials if each.status == "Completed"]
                self._stop_all([each for each in running if rule.stops(each.name, completed)])
            if not running:
                self._finish(trials, is_stopping)
                return
            account.records.await_change(seen, 1)

    def _has_enough(self, trials: list[TrialJob]) -> bool:
        config, best = self.record[_CONFIG], ranked(trials)[:1]
        seconds = config["ResourceLimits"].get("MaxRuntimeInSeconds", math.inf)
        criteria = config.get("TuningJobCompletionCriteria", {})
        if _stagnation(trials).meets(criteria):
            return True
        if best and (target := criteria.get("TargetObjectiveMetricValue")) is not None:
            wanted = {_FINAL: best[0][_FINAL] | {"Value": target}}
            if _score(best[0]) >= _score(wanted):
                return True
        return bool(self.state.failure) or time.time() > self.record["CreationTime"] + seconds

    def _start_next(self, search: Search, trials: list[TrialJob]) -> bool:
        """Start a trial, unless none is left. One that was interrupted runs again first."""
        latest = {each.trial.number: each for each in trials}
        if again := next((each for each in latest.values() if each.interrupted), None):
            trial = again.trial
        elif (number := len(latest)) == search.budget:
            return False
        else:
            scored = [(each["TunedHyperParameters"], _score(each)) for each in ranked(trials)]
            trial = TuningTrial(
                number=number, values=search.suggest(number, self.state.seed, scored)
            )
        request = _request_for(self.record, trial.values)
        request["TrainingJobName"] = f"{self.name}-{trial.number + 1:03}-{uuid.uuid4().hex[:8]}"
        if shared := request.get("CheckpointConfig"):  # or each trial would resume another
            request["CheckpointConfig"] = shared | {"S3Uri": job_address(request, shared["S3Uri"])}
        try:
            # Or trials that fail at once would spend the budget, and the database's reserve.
            self.account.records.require_room()
            if again:
                withdraw(self.account, TRAINING.arn_of(again.summary))
            request = self.account.checked("CreateTrainingJob", request)
            request |= {"TuningJobArn": self.arn}
            job = creation.create_training_job(self.account, request, trial)
            track(self.account, TRAINING, job)
        except Cancelled:
            pass  # the next round sees why
        except (ServiceError, UserError, OSError) as error:
            self._update(replace(self.state, failure=reason_for(error)))
        return True

    def _stop_all(self, running: list[TrialJob]) -> None:
        for name in (each.name for each in running if each.status == "InProgress"):
            with suppress(ServiceError):  # it has just ended
                self.account.call("StopTrainingJob", {"TrainingJobName": name})

    def _finish(self, trials: list[TrialJob], is_stopping: bool) -> None:
        reason = self.state.failure
        if not reason and not is_stopping and not ranked(trials):
            reason = f"No training job gave a value of the objective metric. {_cause(trials)}"
        status = "Failed" if reason else "Stopped" if is_stopping else "Completed"
        now = time.time()
        consumed = {"RuntimeInSeconds": math.ceil(now - self.record["CreationTime"])}
        self._conclude(status, reason, HyperParameterTuningEndTime=now, ConsumedResources=consumed)


def _cause(trials: list[TrialJob]) -> str:
    """Why no trial has an objective."""
    if failures := [str(cause) for each in trials if (cause := each.summary.get("FailureReason"))]:
        return failures[-1]
    if any(each.status == "Stopped" for each in trials):
        return "A job was stopped first. If it ran out of time, raise MaxRuntimeInSeconds."
    return "Check that the jobs log it as its regular expression expects."


def _request_for(tuning: Record, values: Values) -> Record:
    definition = dict(tuning["TrainingJobDefinition"])
    objective = {"_tuning_objective_metric": tuning[_CONFIG][_OBJECTIVE]["MetricName"]}
    definition["HyperParameters"] = objective | definition.pop("StaticHyperParameters", {}) | values
    definition.setdefault("ResourceConfig", definition.pop(_RESOURCES, {}))
    for key in ("DefinitionName", "TuningObjective", "HyperParameterRanges"):
        definition.pop(key, None)
    definition["TrainingJobName"] = tuning["HyperParameterTuningJobName"]
    return definition | {"Tags": tuning.get("Tags", [])}


def _trial_job(account: Account, tuning: Record, job: Record) -> TrialJob:
    state, status = account.records.state(TRAINING, TRAINING.arn_of(job)), TRAINING.status_of(job)
    assert state.trial
    summary = job | {
        "TuningJobName": TUNING.name_of(tuning),
        "TunedHyperParameters": state.trial.values,
        "ObjectiveStatus": "Pending" if status in Work.unfinished else "Failed",
    }
    has_run = job["SecondaryStatus"] in ("Completed", "MaxRuntimeExceeded")
    if (has_run or (status == "Stopped" and _stops_early(tuning))) and state.objective is not None:
        final = tuning[_CONFIG][_OBJECTIVE] | {"Value": state.objective}
        summary |= {"ObjectiveStatus": "Succeeded", _FINAL: final}
    return TrialJob(summary, state.trial, state.interrupted and _FINAL not in summary)


def _stops_early(tuning: Record) -> bool:
    return bool(tuning[_CONFIG].get("TrainingJobEarlyStoppingType") == "Auto")


def _score(trial: Record) -> float:
    final = trial[_FINAL]
    return float(final["Value"] if final["Type"] == "Maximize" else -final["Value"])


def _stagnation(trials: list[TrialJob]) -> Stagnation:
    return Stagnation.of((each["TrainingEndTime"], _score(each)) for each in ranked(trials))


def _progress(trials: list[TrialJob]) -> Record:
    statuses = Counter("RetryableError" if each.interrupted else each.status for each in trials)
    objectives = Counter(each.summary["ObjectiveStatus"] for each in trials)
    return {
        "TrainingJobStatusCounters": {
            "InProgress": statuses["InProgress"] + statuses["Stopping"],
            "NonRetryableError": statuses["Failed"],
            **{key: statuses[key] for key in ("Completed", "RetryableError", "Stopped")},
        },
        "ObjectiveStatusCounters": {k: objectives[k] for k in ("Succeeded", "Pending", "Failed")},
        "BestTrainingJob": next(iter(ranked(trials)), None),
        "TuningJobCompletionDetails": _stagnation(trials).details,
    }


OPERATIONS = combined(
    by_name(create_hyper_parameter_tuning_job, list_training_jobs_for_hyper_parameter_tuning_job),
    TuningWork.stopping(),
)
