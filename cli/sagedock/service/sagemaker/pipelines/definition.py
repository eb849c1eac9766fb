"""Reads a pipeline's definition, and refuses one that could not run to its end."""

import graphlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sagedock.service.errors import invalid, unsupported
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.pipelines import expressions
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


class Definition:
    def __init__(self, text: str) -> None:
        try:
            document = json.loads(text)
            if exceeds_depth(document):
                raise ValueError("it is nested too deeply")
            self._parameters = {each["Name"]: each for each in document.get("Parameters", [])}
            steps = list(_steps(document["Steps"], None))
            self._check(steps)
        except (ValueError, RecursionError, TypeError, AttributeError, KeyError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise invalid(f"Unable to parse the pipeline definition: {problem}.") from None
        self.uses_experiments = bool(document.get("PipelineExperimentConfig"))

    def parameters(self, given: Mapping[str, str]) -> Record:
        """The value of each, in its type."""
        if unknown := sorted(given.keys() - self._parameters.keys()):
            raise invalid(f"The pipeline has no parameter {unknown[0]}.")
        values = {}
        for name, parameter in self._parameters.items():
            if name not in given and "DefaultValue" not in parameter:
                raise invalid(f"The parameter {name} has no default. Give it a value.")
            text = given[name] if name in given else expressions.as_text(parameter["DefaultValue"])
            try:
                values[name] = _PARAMETER_TYPES[parameter["Type"]](text)
            except (ValueError, KeyError):
                raise invalid(
                    f"The parameter {name} must be of type {parameter['Type']}."
                ) from None
            if values[name] not in (choices := parameter.get("EnumValues") or [values[name]]):
                raise invalid(f"The parameter {name} must be one of {choices}.")
        return values

    def _check(self, steps: list[Step]) -> None:
        named = {step.name: step for step in steps}
        if len(named) < len(steps) or not 1 <= len(steps) <= _MOST_STEPS:
            raise ValueError(f"it needs 1 to {_MOST_STEPS} steps, each with a name of its own")
        for each in self._parameters.values():
            if each["Type"] not in _PARAMETER_TYPES:
                raise unsupported(f"parameters of type {each['Type']}")
        known = {"Parameters": self._parameters, "Execution": VARIABLES, "Steps": named}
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


def split_reference(reference: str) -> tuple[str, str, str]:
    """Split one such as Steps.Train.ModelArtifacts into its scope, a name in that, and a path."""
    scope, name, path = [*reference.split(".", 2), "", ""][:3]
    return scope, name, path


def _steps(listed: list[Record], branch: tuple[str, bool] | None) -> Iterator[Step]:
    for given in listed:
        name, kind, arguments = given["Name"], given["Type"], dict(given.get("Arguments", {}))
        if kind not in (*CREATES, "Condition", "Fail"):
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
    for each in conditions:
        if each["Type"] not in expressions.CONDITIONS:
            raise unsupported(f"conditions of type {each['Type']}")
        inner = filter(None, (each.get("Condition"), each.get("Expression")))
        _check_conditions([*inner, *each.get("Conditions", [])])


def _cache_seconds(step: Record) -> int:
    config = step.get("CacheConfig", {})
    if not config.get("Enabled"):
        return 0
    match = _DURATION.fullmatch(config.get("ExpireAfter") or "")
    if not match or not any(match.groups()):
        raise ValueError(f"the cache of {step['Name']} needs an ExpireAfter such as P30D or PT1H")
    return sum(int(n or 0) * unit for n, unit in zip(match.groups(), _UNIT_SECONDS, strict=True))
