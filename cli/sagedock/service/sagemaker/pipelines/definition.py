"""Reads a pipeline's definition, and refuses one that could not run to its end."""

import graphlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sagedock.service.errors import invalid, unsupported
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.functions.invocation import INVOCATION
from sagedock.service.sagemaker.pipelines import expressions
from sagedock.service.sagemaker.pipelines.callbacks import CALLBACK
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.json_files import exceeds_depth

CREATES: dict[str, RecordKind[Any]] = {
    "Processing": kinds.PROCESSING,
    "Training": kinds.TRAINING,
    "Tuning": kinds.TUNING,
    "Transform": kinds.TRANSFORM,
    "Model": kinds.MODEL,
    "RegisterModel": kinds.PACKAGE,
}
"""For these types of step, the arguments are a Create request without its name."""
CALLS: dict[str, RecordKind[Any]] = {"Lambda": INVOCATION, "Callback": CALLBACK}
"""These pass their arguments to the user's code, and get outputs back."""
VARIABLES = [
    "PipelineName",
    "PipelineArn",
    "PipelineExecutionId",
    "PipelineExecutionArn",
    "StartDateTime",
    "CurrentDateTime",
    "TrainingJobName",
    "ProcessingJobName",
]
_MOST_STEPS = 200
_PARAMETER_TYPES: dict[str, Any] = {
    "String": str,
    "Integer": int,
    "Float": float,
    "Boolean": lambda text: {"true": True, "false": False}[text.lower()],
}
_DURATION = re.compile(
    r"P?(?:(\d{1,6})Y)?(?:(\d{1,6})M)?(?:(\d{1,6})W)?(?:(\d{1,6})D)?"
    r"T?(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,9})S)?",
    re.IGNORECASE,
)
_UNIT_SECONDS = (365 * 86400, 30 * 86400, 7 * 86400, 86400, 3600, 60, 1)


@dataclass(frozen=True)
class Step:
    name: str
    type: str
    arguments: Record
    """A condition's branches are steps of their own, and are not among these."""
    needs: frozenset[str]
    branch: tuple[str, bool] | None
    """The condition that it is under, and the outcome on which it runs."""
    cache_seconds: int
    given: Record

    @property
    def outputs(self) -> dict[str, str]:
        """The type of each output that a Lambda or callback step declares."""
        listed = self.given.get("OutputParameters", [])
        return {each["OutputName"]: each.get("OutputType", "String") for each in listed}


class Definition:
    def __init__(self, text: str) -> None:
        try:
            document = self.document = json.loads(text)
            if exceeds_depth(document):
                raise ValueError("it is nested too deeply")
            self.declared = {each["Name"]: each for each in document.get("Parameters", [])}
            self.experiment = document.get("PipelineExperimentConfig") or {}
            steps = list(_steps(document["Steps"], None))
            self._check(steps)
        except (ValueError, RecursionError, TypeError, AttributeError, KeyError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise invalid(f"Unable to parse the pipeline definition: {problem}.") from None

    def parameters(self, given: Mapping[str, str]) -> Record:
        """The value of each, in its type."""
        if unknown := sorted(given.keys() - self.declared.keys()):
            raise invalid(f"The pipeline has no parameter {unknown[0]}.")
        values = {}
        for name, parameter in self.declared.items():
            if name not in given and "DefaultValue" not in parameter:
                raise invalid(f"The parameter {name} has no default. Give it a value.")
            text = given[name] if name in given else expressions.as_text(parameter["DefaultValue"])
            values[name] = typed(text, parameter["Type"], f"The parameter {name}")
            if values[name] not in (choices := parameter.get("EnumValues") or [values[name]]):
                raise invalid(f"The parameter {name} must be one of {choices}.")
        return values

    def _check(self, steps: list[Step]) -> None:
        named = {step.name: step for step in steps}
        if len(named) < len(steps) or not 1 <= len(steps) <= _MOST_STEPS:
            raise ValueError(f"it needs 1 to {_MOST_STEPS} steps, each with a name of its own")
        for each in self.declared.values():
            if each["Type"] not in _PARAMETER_TYPES:
                raise unsupported(f"parameters of type {each['Type']}")
        known = {"Parameters": self.declared, "Execution": VARIABLES, "Steps": named}
        for step in steps:
            for reference in expressions.references(step.arguments):
                scope, name, _ = split_reference(reference)
                if name not in known.get(scope, ()):
                    raise ValueError(f"the step {step.name} refers to an unknown {reference}")
            if unknown := sorted(step.needs - named.keys()):
                raise ValueError(f"the step {step.name} depends on an unknown {unknown[0]}")
        try:
            order = graphlib.TopologicalSorter(
                {s.name: sorted(s.needs) for s in steps}
            ).static_order()
            self.steps = {name: named[name] for name in order}
            """Each comes after those that it needs."""
        except graphlib.CycleError as error:
            raise ValueError(f"steps depend on each other: {', '.join(error.args[1])}") from None


def typed(text: str, kind: str, what: str) -> Any:
    """The value of a parameter or an output, which travels as text."""
    try:
        return _PARAMETER_TYPES[kind](text)
    except (ValueError, KeyError):
        raise invalid(f"{what} must be of type {kind}.") from None


def split_reference(reference: str) -> tuple[str, str, str]:
    """Split one such as Steps.Train.ModelArtifacts into its scope, a name in that, and a path."""
    scope, name, path = [*reference.split(".", 2), "", ""][:3]
    return scope, name, path


def _steps(listed: list[Record], branch: tuple[str, bool] | None) -> Iterator[Step]:
    for given in listed:
        name, kind, arguments = given["Name"], given["Type"], dict(given.get("Arguments", {}))
        if kind not in (*CREATES, *CALLS, "Condition", "Fail"):
            raise unsupported(f"steps of type {kind}, as {name} is")
        if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            raise ValueError(f"{name[:100]!r} cannot name a step")
        branches = {True: arguments.pop("IfSteps", []), False: arguments.pop("ElseSteps", [])}
        if kind == "Condition":
            _check_conditions(arguments["Conditions"])
        used = map(split_reference, expressions.references(arguments))
        needs = {*given.get("DependsOn", []), *(n for scope, n, _ in used if scope == "Steps")}
        needs |= {branch[0]} if branch else set()
        yield Step(name, kind, arguments, frozenset(needs), branch, _cache_seconds(given), given)
        for outcome, steps in branches.items():
            yield from _steps(steps, (name, outcome))


def _check_conditions(conditions: list[Record]) -> None:
    for each in expressions.conditions_in(conditions):
        if each["Type"] not in expressions.CONDITIONS:
            raise unsupported(f"conditions of type {each['Type']}")


def _cache_seconds(step: Record) -> int:
    config = step.get("CacheConfig", {})
    if not config.get("Enabled"):
        return 0
    match = _DURATION.fullmatch(config.get("ExpireAfter") or "")
    if not match or not any(match.groups()):
        raise ValueError(f"the cache of {step['Name']} needs an ExpireAfter such as P30D or PT1H")
    return sum(int(n or 0) * unit for n, unit in zip(match.groups(), _UNIT_SECONDS, strict=True))
