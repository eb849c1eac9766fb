"""One run of a pipeline. It saves each change of a step, and so can go on after a restart."""

import copy
import math
import time
from contextlib import suppress

from sagedock.service.account import Account
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker.kinds import EXECUTION
from sagedock.service.sagemaker.pipelines.definition import CREATES, Definition, Step
from sagedock.service.sagemaker.pipelines.steps import Steps
from sagedock.service.sagemaker.work import INTERNAL_ERROR, INTERRUPTED, Work, reason_for
from sagedock.service.state.records import Record

_ACTIVE = ("Starting", "Executing")
# The rest are about throttling and capacity, which do not happen here.
_RETRIED = {"SageMaker.JOB_INTERNAL_ERROR", "Step.SERVICE_FAULT"}


class Execution(Work):
    kind, unfinished = EXECUTION, ("Executing", "Stopping")

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self._definition = Definition(record["PipelineDefinition"])
        self._steps = Steps(account, copy.deepcopy(record), self._definition)
        self._states = self._steps.states

    def _work(self) -> None:
        records = self.account.records
        while not self.account.closing.is_set():
            seen, is_stopping = records.changes, self._refresh() == "Stopping"
            for step in self._definition.steps.values():
                self._advance(step, is_stopping)
            if not self._with_status(*_ACTIVE) and records.changes == seen:
                self._finish(is_stopping)
                return
            records.await_change(seen, 0.5)

    def _advance(self, step: Step, is_stopping: bool) -> None:
        state = self._states.get(step.name, {})
        status = state.get("StepStatus")
        if status == "Executing":
            self._follow(step, is_stopping)
        elif status == "Starting" and is_stopping:
            self._set(step, StepStatus="Stopped")
        elif status == "Starting" and time.time() >= state["_due"]:
            self._start(step)
        elif status is None and not is_stopping and self._is_ready(step):
            self._set(
                step,
                StepName=step.name,
                StepDisplayName=step.given.get("DisplayName"),
                StepDescription=step.given.get("Description"),
                StartTime=time.time(),
                StepStatus="Starting",
                AttemptCount=1,
                _due=0,
            )

    def _is_ready(self, step: Step) -> bool:
        limit = self.record.get("ParallelismConfiguration", {})
        if len(self._with_status(*_ACTIVE)) >= limit.get("MaxParallelExecutionSteps", math.inf):
            return False
        if self._with_status("Failed", "Stopped") or step.needs - set(
            self._with_status("Succeeded")
        ):
            return False
        if not step.branch:
            return True
        condition, outcome = step.branch
        return bool(self._states[condition]["Metadata"]["Condition"]["Outcome"] == str(outcome))

    def _start(self, step: Step) -> None:
        # Each RetryPipelineExecution needs names of its own too.
        attempt = self._states[step.name]["AttemptCount"] + 1000 * self.record["_retries"]
        try:
            self._set(step, **self._steps.start(step, attempt))
        except Exception as error:
            self._fail(step, reason_for(error))

    def _follow(self, step: Step, is_stopping: bool) -> None:
        kind, made = CREATES[step.type], self._steps.made_by(step)
        status = kind.status_of(made) or "Completed"
        if status == "Completed" and _has_lost_its_metrics(made):
            self._fail(step, INTERRUPTED)
        elif status == "Completed":
            self._steps.remember(step)
            self._set(step, StepStatus="Succeeded")
        elif status == "Failed":
            self._fail(step, INTERRUPTED if "_interrupted" in made else made["FailureReason"])
        elif status == "Stopped":
            self._set(step, StepStatus="Stopped")
        elif status == "InProgress" and is_stopping:
            with suppress(ServiceError):  # it has just ended
                self.account.call(f"Stop{kind.name}", {f"{kind.name}Name": kind.name_of(made)})

    def _fail(self, step: Step, reason: str) -> None:
        state = self._states[step.name]
        pause = 0 if reason == INTERRUPTED else _pause_before_retry(step, state, reason)
        if pause is None:
            self._set(step, StepStatus="Failed", FailureReason=reason)
        else:
            attempts = state["AttemptCount"] + 1
            self._set(step, StepStatus="Starting", AttemptCount=attempts, _due=time.time() + pause)

    def _finish(self, is_stopping: bool) -> None:
        failed = self._with_status("Failed", "Stopped")
        if is_stopping or not failed:
            self._conclude("Stopped" if is_stopping else "Succeeded")
        else:
            cause = self._states[failed[0]].get("FailureReason", "Its job was stopped.")
            self._conclude("Failed", f"Step failure: {failed[0]}: {cause}")

    def _with_status(self, *statuses: str) -> list[str]:
        return [name for name, state in self._states.items() if state["StepStatus"] in statuses]

    def _set(self, step: Step, **fields: object) -> None:
        state = self._states[step.name] = self._states.get(step.name, {}) | fields
        if state["StepStatus"] not in _ACTIVE:
            state["EndTime"] = time.time()
        self._update(_steps=self._states)


def _has_lost_its_metrics(job: Record) -> bool:
    """It ended while the service was down, and later steps may need them."""
    metrics = job.get("AlgorithmSpecification", {}).get("MetricDefinitions")
    return "_interrupted" in job and bool(metrics) and "FinalMetricDataList" not in job


def _pause_before_retry(step: Step, state: Record, reason: str) -> float | None:
    """As on SageMaker, a failure of the user's own code is never retried."""
    attempts = state["AttemptCount"]
    for policy in step.given.get("RetryPolicies", []) if reason.startswith(INTERNAL_ERROR) else ():
        minutes = policy.get("ExpireAfterMin")
        if (
            _RETRIED & set(policy.get("ExceptionType", []))
            and attempts < policy.get("MaxAttempts", math.inf if minutes else 5)
            and time.time() < state["StartTime"] + (minutes or math.inf) * 60
        ):
            rate = policy.get("BackoffRate", 2)
            return float(policy.get("IntervalSeconds", 1) * rate ** min(attempts - 1, 30))
    return None
