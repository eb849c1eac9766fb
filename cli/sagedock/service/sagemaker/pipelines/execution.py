"""One run of a pipeline. It saves each change of a step, and so can go on after a restart."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from sagedock.cancellation import Cancelled
from sagedock.service.account import Account
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker.attempts import withdraw
from sagedock.service.sagemaker.functions.invocation import TIMED_OUT
from sagedock.service.sagemaker.kinds import EXECUTION
from sagedock.service.sagemaker.pipelines import callbacks
from sagedock.service.sagemaker.pipelines.definition import CALLS, CREATES, Definition, Step
from sagedock.service.sagemaker.pipelines.steps import Steps
from sagedock.service.sagemaker.states import ExecutionState, JobState, StepState
from sagedock.service.sagemaker.work import INTERNAL_ERROR, INTERRUPTED, Work, reason_for
from sagedock.service.state.records import Record
from sagedock_contract.errors import UserError

_ACTIVE = ("Starting", "Executing")
_FAILED = "Step failure: One or multiple steps failed."
# The rest are about throttling and capacity, which do not happen here.
_RETRIED = {"SageMaker.JOB_INTERNAL_ERROR", "Step.SERVICE_FAULT"}


class ExecutionWork(Work[ExecutionState]):
    """Starts each step of an execution when it is ready, and follows it to its end."""

    kind, unfinished = EXECUTION, ("Executing", "Stopping")

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self._definition = Definition(record["PipelineDefinition"])
        self._steps = Steps(account, record, self.state, self._definition)
        self._states = self._steps.states

    def _work(self) -> None:
        records = self.account.records
        self._steps.open_trial()
        while not self.account.closing.is_set():
            seen, is_stopping = records.changes, self._refresh() == "Stopping"
            for step in self._definition.steps.values():
                self._advance(step, is_stopping)
            if not self._with_status(*_ACTIVE) and records.changes == seen:
                self._finish(is_stopping)
                return
            records.await_change(seen, 0.5)

    def _advance(self, step: Step, is_stopping: bool) -> None:
        if not (state := self._states.get(step.name)):
            if not is_stopping and self._is_ready(step):
                self._set(
                    step,
                    StepState(description={}),
                    StepName=step.name,
                    StepDisplayName=step.given.get("DisplayName"),
                    StepDescription=step.given.get("Description"),
                    StartTime=time.time(),
                    StepStatus="Starting",
                    AttemptCount=1,
                )
        elif state.status == "Executing":
            self._follow(step, is_stopping)
        elif state.status == "Starting" and is_stopping:
            self._set(step, StepStatus="Stopped")
        elif state.status == "Starting" and time.time() >= state.due:
            self._start(step)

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
        return self._steps.outcome(condition) == outcome

    def _start(self, step: Step) -> None:
        saved, state = self.state, self._states[step.name]
        # Each RetryPipelineExecution needs names of its own too.
        attempt = state.description["AttemptCount"] + 1000 * saved.retries
        try:
            # A training job that the user retries keeps its files, which are under its own name.
            abandoned = None if step.type == "Training" else saved.abandoned.get(step.name)
            if earlier := state.made or abandoned:
                withdraw(self.account, earlier)
            self._set(step, self._steps.start(step, attempt))
        except Cancelled:
            pass  # the next round sees why
        except Exception as error:
            self._fail(step, reason_for(error))

    def _follow(self, step: Step, is_stopping: bool) -> None:
        kind, made = (CREATES | CALLS)[step.type], self._steps.made_by(step)
        status = kind.status_of(made) or "Completed"
        state = self.account.records.state(kind, kind.arn_of(made))
        if isinstance(state, JobState) and state.interrupted and _must_repeat(status, made):
            self._fail(step, INTERRUPTED)
        elif status == "Completed":
            self._succeed(step)
        elif status == "Failed":
            self._fail(step, made.get("FailureReason", ""))
        elif status == "Stopped":
            self._set(step, StepStatus="Stopped")
        elif status == "InProgress" and is_stopping and step.type == "Callback":
            callbacks.tell_of_stop(self.account, kind.arn_of(made))
        elif status == "InProgress" and is_stopping and step.type != "Lambda":  # which must finish
            with suppress(ServiceError):  # it has just ended
                self.account.call(f"Stop{kind.name}", {f"{kind.name}Name": kind.name_of(made)})

    def _succeed(self, step: Step) -> None:
        try:
            metadata = self._steps.final_metadata(step)
        except (UserError, ServiceError) as error:
            self._fail(step, reason_for(error))
        else:
            self._steps.remember(step)
            self._set(step, StepStatus="Succeeded", Metadata=metadata)

    def _fail(self, step: Step, reason: str) -> None:
        state = self._states[step.name]
        pause = 0 if reason == INTERRUPTED else _pause_before_retry(step, state.description, reason)
        if pause is None:
            self._set(step, StepStatus="Failed", FailureReason=reason or None)
        else:
            state, attempts = (
                replace(state, due=time.time() + pause),
                state.description["AttemptCount"],
            )
            self._set(step, state, StepStatus="Starting", AttemptCount=attempts + 1)

    def _finish(self, is_stopping: bool) -> None:
        failed = self._with_status("Failed", "Stopped")
        reasons = {n: self._states[n].description.get("FailureReason") or "" for n in failed}
        # As on SageMaker, a function that times out fails even an execution that is stopping.
        if not failed or (is_stopping and not any(TIMED_OUT in each for each in reasons.values())):
            self._conclude("Stopped" if is_stopping else "Succeeded")
            return
        for name, reason in reasons.items():
            cause = "".join(f": {line}" for line in reason.splitlines()[:1])
            self.account.say(f"The step {name} is {self._states[name].status}{cause}")
        self._conclude("Failed", _FAILED)

    def _with_status(self, *statuses: str) -> list[str]:
        return [name for name, state in self._states.items() if state.status in statuses]

    def _set(self, step: Step, state: StepState | None = None, **fields: object) -> None:
        """Save a step's state, with changes to its description."""
        state = state or self._states[step.name]
        description = {k: v for k, v in (state.description | fields).items() if v is not None}
        if description["StepStatus"] not in _ACTIVE:
            description["EndTime"] = time.time()
        self._states[step.name] = replace(state, description=description)
        self._update(replace(self.state, steps=self._states))


def _must_repeat(status: str, job: Record) -> bool:
    """Whether an interrupted job failed, or completed without metrics that later steps may need."""
    metrics = job.get("AlgorithmSpecification", {}).get("MetricDefinitions")
    lacks_metrics = bool(metrics) and "FinalMetricDataList" not in job
    return status == "Failed" or (status == "Completed" and lacks_metrics)


def _pause_before_retry(step: Step, description: Record, reason: str) -> float | None:
    """The seconds until a retry, or None for no retry. As on SageMaker, only our faults get one."""
    attempts = description["AttemptCount"]
    for policy in step.given.get("RetryPolicies", []) if reason.startswith(INTERNAL_ERROR) else ():
        minutes = policy.get("ExpireAfterMin", math.inf)
        if (
            _RETRIED & set(policy.get("ExceptionType", []))
            and attempts < policy.get("MaxAttempts", 5 if minutes == math.inf else math.inf)
            and time.time() < description["StartTime"] + minutes * 60
        ):
            rate = policy.get("BackoffRate", 2)
            return float(policy.get("IntervalSeconds", 1) * rate ** min(attempts - 1, 30))
    return None
