"""Starts a pipeline's steps, and reads what became of them."""

import hashlib
import json
import re
import time
from datetime import UTC, datetime
from typing import Any

from sagedock.service.account import Account
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.pipelines import expressions
from sagedock.service.sagemaker.pipelines.definition import (
    CREATES,
    Definition,
    Step,
    split_reference,
)
from sagedock.service.sagemaker.states import CachedStepState
from sagedock.service.sagemaker.tuning.job import ranked, trials_of
from sagedock.service.state.records import Kind, Record
from sagedock_contract.errors import UserError

_CACHED = Kind("CachedStep", "cached-step", CachedStepState)
# The arguments that SageMaker compares. Outputs are not among them, since they name the run.
_CACHE_KEYS = {
    "Processing": "AppSpecification Environment ProcessingInputs",
    "Training": "AlgorithmSpecification CheckpointConfig DebugHookConfig DebugRuleConfigurations "
    "Environment HyperParameters InputDataConfig",
    "Tuning": "HyperParameterTuningJobConfig TrainingJobDefinition",
    "Transform": "DataProcessing Environment ModelName TransformInput",
}
_METADATA = {"Tuning": "TuningJob", "Model": "Model", "RegisterModel": "RegisterModel"}
_LONGEST_NAME = {"Tuning": 32}


class Steps:
    """A step's state is its entry in ListPipelineExecutionSteps, with `_arn` for what it made."""

    def __init__(self, account: Account, execution: Record, definition: Definition) -> None:
        self._account, self._execution, self._definition = account, execution, definition
        self.states: dict[str, Record] = execution["_steps"]

    def start(self, step: Step, attempt: int) -> Record:
        """The fields of its state. Repeating an attempt finds what that attempt created."""
        name = self._name_for(step, attempt)
        arguments = expressions.evaluate(step.arguments, lambda path: self._look_up(path, name))
        if step.type == "Condition":
            outcome = str(all(map(expressions.holds, arguments["Conditions"])))
            return {"StepStatus": "Succeeded", "Metadata": {"Condition": {"Outcome": outcome}}}
        if step.type == "Fail":
            message = expressions.as_text(arguments.get("ErrorMessage", ""))
            metadata = {"Fail": {"ErrorMessage": message}}
            return {"StepStatus": "Failed", "FailureReason": message, "Metadata": metadata}
        key, state = self._cache_key(step, arguments), {"StepStatus": "Executing"}
        cached = self._account.records.find(_CACHED, key) if step.cache_seconds else None
        if cached and time.time() < cached["LastModifiedTime"] + step.cache_seconds:
            arn, source = cached["Made"], {"SourcePipelineExecutionArn": cached["Execution"]}
            return state | {"CacheHitResult": source} | _having_made(step, arn)
        return state | {"_cache_key": key} | _having_made(step, self._create(step, name, arguments))

    def made_by(self, step: Step) -> Record:
        return self._account.records.get(CREATES[step.type], self.states[step.name]["_arn"])

    def remember(self, step: Step) -> None:
        """Offer a step that succeeded to later executions."""
        state, records = self.states[step.name], self._account.records
        if step.cache_seconds and (key := state.get("_cache_key")):
            fields = {"Made": state["_arn"], "Execution": self._execution["PipelineExecutionArn"]}
            with records.transaction():
                if not records.find(_CACHED, key):
                    records.create(_CACHED, {"_name": key})
                records.update(_CACHED, key, **fields)

    def _create(self, step: Step, name: str, arguments: Record) -> str:
        kind, records = CREATES[step.type], self._account.records
        if kind is kinds.PACKAGE:
            group = arguments.get("ModelPackageGroupName")
            with records.transaction():
                if group and not records.find(kinds.PACKAGE_GROUP, group):
                    self._account.call("CreateModelPackageGroup", {"ModelPackageGroupName": group})
            request = arguments | {"ClientToken": hashlib.sha256(name.encode()).hexdigest()[:32]}
        elif earlier := records.find(kind, name):
            return kind.arn_of(earlier)
        else:
            request = arguments | {f"{kind.name}Name": name}
        return kind.arn_of(self._account.call(f"Create{kind.name}", request, ours={}))

    def _name_for(self, step: Step, attempt: int) -> str:
        """A name in the arguments is a prefix, as with the SDK's use_custom_job_prefix."""
        run = self._execution["_id"]
        given = step.type in CREATES and step.arguments.get(f"{CREATES[step.type].name}Name")
        stem = f"{given}-{run}" if isinstance(given, str) else f"pipelines-{run}-{step.name}"
        digest = hashlib.sha256(f"{run} {step.name} {attempt}".encode()).hexdigest()[:8]
        longest = _LONGEST_NAME.get(step.type, 63) - len(digest) - 1
        return f"{re.sub('[^a-zA-Z0-9]+', '-', stem)[:longest].strip('-')}-{digest}"

    def _cache_key(self, step: Step, arguments: Record) -> str:
        compared = {key: arguments.get(key) for key in _CACHE_KEYS.get(step.type, "").split()}
        identity = [self._execution["PipelineArn"], step.name, step.type, compared]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def _look_up(self, reference: str, job_name: str) -> Any:
        scope, name, path = split_reference(reference)
        execution = self._execution
        if scope == "Parameters":
            return execution["_parameters"][name]
        if scope == "Steps":
            return self._property(self._definition.steps[name], path)
        return {
            **execution,
            "PipelineExecutionId": execution["_id"],
            "StartDateTime": _moment(execution["CreationTime"]),
            "CurrentDateTime": _moment(time.time()),
            **dict.fromkeys(("TrainingJobName", "ProcessingJobName"), job_name),
        }[name]

    def _property(self, step: Step, path: str) -> Any:
        owner = f"The step {step.name}"
        if step.type == "Condition":
            outcome = self.states[step.name]["Metadata"]["Condition"]["Outcome"]
            return expressions.follow({"Outcome": outcome == "True"}, path, owner)
        made = self.made_by(step)
        if path.startswith("PropertyFiles."):
            return _property_file(step, made, path.partition(".")[2])
        properties = {key: value for key, value in made.items() if not key.startswith("_")}
        if step.type == "Tuning":
            properties["TrainingJobSummaries"] = ranked(trials_of(self._account, made))
        return expressions.follow(properties, path, owner)


def _having_made(step: Step, arn: str) -> Record:
    return {"_arn": arn, "Metadata": {_METADATA.get(step.type, f"{step.type}Job"): {"Arn": arn}}}


def _property_file(step: Step, job: Record, name: str) -> str:
    """Its address."""
    for file in step.given.get("PropertyFiles", []):
        if file["PropertyFileName"] == name:
            path = f"ProcessingOutputConfig.Outputs['{file['OutputName']}'].S3Output.S3Uri"
            folder = expressions.follow(job, path, f"The step {step.name}")
            return f"{folder.rstrip('/')}/{file['FilePath']}"
    raise UserError(f"The step {step.name} has no property file {name}. Add it to the step.")


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
