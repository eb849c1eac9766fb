"""Starts a pipeline's steps, and reads what became of them."""

import hashlib
import json
import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import jmespath

from sagedock.service.account import Account
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.experiments import trials
from sagedock.service.sagemaker.functions import store
from sagedock.service.sagemaker.functions.invocation import (
    INVOCATION,
    FunctionInvocation,
    InvocationState,
)
from sagedock.service.sagemaker.pipelines import callbacks, expressions
from sagedock.service.sagemaker.pipelines.definition import (
    CALLS,
    CREATES,
    Definition,
    Step,
    split_reference,
    typed,
)
from sagedock.service.sagemaker.states import CachedStepState, ExecutionState, StepState
from sagedock.service.sagemaker.tuning.job import ranked, trials_of
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.errors import UserError

_CACHED = RecordKind("CachedStep", "cached-step", CachedStepState)
# What SageMaker compares, in JMESPath. Outputs are not among them, since they name the run.
_CACHE_KEYS = {
    "Processing": "AppSpecification Environment ProcessingInputs",
    "Training": "AlgorithmSpecification CheckpointConfig DebugHookConfig DebugRuleConfigurations "
    "Environment HyperParameters InputDataConfig",
    "Tuning": "HyperParameterTuningJobConfig TrainingJobDefinition.[AlgorithmSpecification,"
    "HyperParameterRanges,InputDataConfig,StaticHyperParameters,TuningObjective]",
    "Transform": "DataProcessing Environment ModelName TransformInput",
}
# Homes of format 1 hold such keys. Only their digests were stored, so no migration can remake them.
_FORMAT_1_KEYS = {"Tuning": "HyperParameterTuningJobConfig TrainingJobDefinition"}
_METADATA = {"Tuning": "TuningJob", "Model": "Model", "RegisterModel": "RegisterModel"}
_LONGEST_NAME = {"Tuning": 32}
_IN_EXPERIMENTS = ("Processing", "Training", "Transform")
_TRIAL = ("ExperimentName", "TrialName")
_LONGEST_LAMBDA_SECONDS = 600
_LONGEST_OUTPUT = 1024


class Steps:
    """The steps of one execution."""

    def __init__(
        self, account: Account, execution: Record, state: ExecutionState, definition: Definition
    ) -> None:
        self._account, self._execution, self._definition = account, execution, definition
        self._arn = kinds.EXECUTION.arn_of(execution)
        self._id = self._arn.rpartition("/")[2]
        self._parameters, self.states = state.parameters, state.steps

    def start(self, step: Step, attempt: int) -> StepState:
        """Start an attempt, or find the same one from before a restart. Returns the new state."""
        name, state = self._name_for(step, attempt), self.states[step.name]
        arguments = expressions.evaluate(
            step.arguments, lambda path: self._look_up(path, name), self._account.storage
        )
        fields: Record
        if step.type == "Condition":
            outcome = str(all(map(expressions.holds, arguments["Conditions"])))
            fields = {"StepStatus": "Succeeded", "Metadata": {"Condition": {"Outcome": outcome}}}
        elif step.type == "Fail":
            message = expressions.as_text(arguments.get("ErrorMessage", ""))
            metadata = {"Fail": {"ErrorMessage": message}}
            fields = {
                "StepStatus": "Failed",
                "FailureReason": message or None,
                "Metadata": metadata,
            }
        else:
            key, fields = self._cache_key(step, arguments, _CACHE_KEYS), {"StepStatus": "Executing"}
            stored = self._cache_key(step, arguments, _FORMAT_1_KEYS)
            if cached := self._cached(step, key) or self._cached(step, stored):
                fields["CacheHitResult"] = {"SourcePipelineExecutionArn": cached.execution}
                state = replace(state, made=cached.made, cache_key="")
            else:
                make = self._call if step.type in CALLS else self._create
                state = replace(state, made=make(step, name, arguments), cache_key=key)
            fields["Metadata"] = _metadata(step, state.made)
        return replace(state, description=state.description | fields)

    def made_by(self, step: Step) -> Record:
        return self._account.records.get((CREATES | CALLS)[step.type], self.states[step.name].made)

    def final_metadata(self, step: Step) -> Record:
        """That of a step whose work has completed. Raises if an output has the wrong type."""
        metadata = _metadata(step, self.states[step.name].made)
        if step.type in CALLS:
            outputs = self._outputs(step).items()
            listed = [{"Name": k, "Value": expressions.as_text(v)} for k, v in outputs]
            metadata[step.type]["OutputParameters"] = listed
        return metadata

    def open_trial(self) -> None:
        """Give the execution the experiment and the trial that its definition names, once."""
        account, named = self._account, self._definition.experiment
        if all(map(named.get, _TRIAL)) and "PipelineExperimentConfig" not in self._execution:
            names = expressions.evaluate(named, lambda at: self._look_up(at, ""), account.storage)
            config = {key: expressions.as_text(names[key]).lower() for key in _TRIAL}
            trials.open_trial(account, *config.values())
            self._execution = account.records.update(
                kinds.EXECUTION, self._arn, PipelineExperimentConfig=config
            )

    def outcome(self, condition: str) -> bool:
        return bool(
            self.states[condition].description["Metadata"]["Condition"]["Outcome"] == "True"
        )

    def remember(self, step: Step) -> None:
        """Offer a step that succeeded to later executions."""
        state, records = self.states[step.name], self._account.records
        if step.cache_seconds and (key := state.cache_key):
            cached = CachedStepState(made=state.made, execution=self._arn)
            with records.transaction():
                if records.find(_CACHED, key):
                    records.delete(_CACHED, key)
                records.create(_CACHED, {"CachedStepName": key}, cached)

    def _cached(self, step: Step, key: str) -> CachedStepState | None:
        records = self._account.records
        with records.transaction():
            found = records.find(_CACHED, key) if key and step.cache_seconds else None
            if found and time.time() < found["LastModifiedTime"] + step.cache_seconds:
                return records.state(_CACHED, key)
        return None

    def _call(self, step: Step, name: str, arguments: Record) -> str:
        account = self._account
        if step.type == "Callback":
            queue = step.given["SqsQueueUrl"]
            return CALLS[step.type].arn_of(
                callbacks.begin(account, name, self._arn, queue, arguments)
            )
        if earlier := account.records.find(INVOCATION, name):
            return INVOCATION.arn_of(earlier)
        function = store.find(account, step.given["FunctionArn"])
        function["Timeout"] = min(function["Timeout"], _LONGEST_LAMBDA_SECONDS)
        state = InvocationState(function=function, event=arguments)
        return FunctionInvocation.begin(account, state, name, self._arn).arn

    def _outputs(self, step: Step) -> Record:
        """What a Lambda or callback step was given back, of the outputs that it declares."""
        if step.type == "Callback":
            given = {each["Name"]: each["Value"] for each in self.made_by(step)["OutputParameters"]}
        else:
            answer = self._account.records.state(INVOCATION, self.states[step.name].made).answer
            given = whole if isinstance(whole := json.loads(answer), dict) else {}
        outputs = {}
        for name in (each for each in step.outputs if given.get(each) is not None):
            text = expressions.as_text(given[name])
            if len(text) > _LONGEST_OUTPUT:
                raise UserError(
                    f"The output {name} is longer than {_LONGEST_OUTPUT:,} characters. "
                    "Return it through S3."
                )
            value = typed(text, step.outputs[name], f"The output {name}")
            outputs[name] = given[name] if isinstance(given[name], dict | list) else value
        return outputs

    def _create(self, step: Step, name: str, arguments: Record) -> str:
        kind, records = CREATES[step.type], self._account.records
        if kind is kinds.PACKAGE:
            group, tags = arguments.get("ModelPackageGroupName"), arguments.pop("Tags", None)
            with records.transaction():
                if group and not records.find(kinds.PACKAGE_GROUP, group):
                    request = {"ModelPackageGroupName": group, "Tags": tags}
                    self._account.call("CreateModelPackageGroup", request)
            request = arguments | {"ClientToken": hashlib.sha256(name.encode()).hexdigest()[:32]}
        elif earlier := records.find(kind, name):
            return kind.arn_of(earlier)
        else:
            request = arguments | {f"{kind.name}Name": name}
        names = self._execution.get("PipelineExperimentConfig")
        if names and step.type in _IN_EXPERIMENTS:
            request["ExperimentConfig"] = request.get("ExperimentConfig", {}) | names
        account, operation = self._account, f"Create{kind.name}"
        create = account.operations["sagemaker"][operation]
        return kind.arn_of(create(account, account.checked(operation, request)))

    def _name_for(self, step: Step, attempt: int) -> str:
        """Name an attempt. A name in the arguments is a prefix, as with use_custom_job_prefix."""
        run = self._id
        given = step.type in CREATES and step.arguments.get(f"{CREATES[step.type].name}Name")
        stem = f"{given}-{run}" if isinstance(given, str) else f"pipelines-{run}-{step.name}"
        digest = hashlib.sha256(f"{run} {step.name} {attempt}".encode()).hexdigest()[:8]
        longest = _LONGEST_NAME.get(step.type, 63) - len(digest) - 1
        return f"{re.sub('[^a-zA-Z0-9]+', '-', stem)[:longest].strip('-')}-{digest}"

    def _cache_key(self, step: Step, arguments: Record, paths: dict[str, str]) -> str:
        """Empty for the types of step that SageMaker does not cache."""
        if step.type not in paths:
            return ""
        compared = {key: jmespath.search(key, arguments) for key in paths[step.type].split()}
        identity = [self._execution["PipelineArn"], step.name, step.type, compared]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def _look_up(self, reference: str, job_name: str) -> Any:
        scope, name, path = split_reference(reference)
        execution = self._execution
        if scope == "Parameters":
            return self._parameters[name]
        if scope == "Steps":
            return self._property(self._definition.steps[name], path)
        return {
            **execution,
            "PipelineExecutionId": self._id,
            "StartDateTime": _moment(execution["CreationTime"]),
            "CurrentDateTime": _moment(time.time()),
            **dict.fromkeys(("TrainingJobName", "ProcessingJobName"), job_name),
        }[name]

    def _property(self, step: Step, path: str) -> Any:
        owner = f"The step {step.name}"
        if step.type == "Condition":
            return expressions.follow({"Outcome": self.outcome(step.name)}, path, owner)
        if step.type in CALLS:
            value = expressions.follow({"OutputParameters": self._outputs(step)}, path, owner)
            # SageMaker lists a nested output as text, and fails only a step that refers to it.
            if isinstance(value, dict | list):
                raise UserError(f"{owner} gave a nested {path}. Return it through json.dumps.")
            return value
        made = self.made_by(step)
        if path.startswith("PropertyFiles."):
            return _property_file(step, made, path.partition(".")[2])
        if step.type == "Tuning":
            made["TrainingJobSummaries"] = ranked(trials_of(self._account, made))
        return expressions.follow(made, path, owner)


def _metadata(step: Step, made: str) -> Record:
    if step.type == "Callback":
        token = made.rpartition("/")[2]
        return {"Callback": {"CallbackToken": token, "SqsQueueUrl": step.given["SqsQueueUrl"]}}
    if step.type == "Lambda":
        return {"Lambda": {"Arn": step.given["FunctionArn"]}}
    return {_METADATA.get(step.type, f"{step.type}Job"): {"Arn": made}}


def _property_file(step: Step, job: Record, name: str) -> str:
    """The address of a step's property file."""
    for file in step.given.get("PropertyFiles", []):
        if file["PropertyFileName"] == name:
            path = f"ProcessingOutputConfig.Outputs['{file['OutputName']}'].S3Output.S3Uri"
            folder = expressions.follow(job, path, f"The step {step.name}")
            return f"{folder.rstrip('/')}/{file['FilePath']}"
    raise UserError(f"The step {step.name} has no property file {name}. Add it to the step.")


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
