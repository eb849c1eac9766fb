"""What SageMaker checks when a pipeline is created, in every step, whether or not it will run.

A stored definition is not checked again, since an earlier release may have accepted it.
"""

import re
from collections.abc import Iterator
from typing import Any

from jmespath.exceptions import JMESPathError

from sagedock.service.account import Account
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.protocol import rules, shapes
from sagedock.service.protocol.shapes import Unresolved
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.pipelines import expressions
from sagedock.service.sagemaker.pipelines.definition import (
    CALLS,
    CREATES,
    Definition,
    Step,
    split_reference,
)
from sagedock_contract.errors import UserError

_TYPES = {"String": str, "Integer": int, "Float": float, "Boolean": bool}
_SHAPE_TYPES = {"string": str, "integer": int, "long": int, "float": float, "boolean": bool}


def validate(account: Account, text: str) -> None:
    definition, place = Definition(text), ""
    try:
        rules.check("pipeline definition", definition.document)
        for parameter in definition.declared.values():
            is_well_named = bool(re.fullmatch(r"[\w-]{1,256}", parameter["Name"], re.ASCII))
            rules.check("pipeline parameter", parameter | {"IsWellNamed": is_well_named})
        _unresolved(definition.experiment, definition)
        for step in definition.steps.values():
            place = f" In the step {step.name}:"
            _check_step(account, step, definition)
    except (ServiceError, UserError) as error:
        message = f"Unable to parse pipeline definition.{place} {error}"
        raise ServiceError(getattr(error, "code", "ValidationException"), message) from None
    except (KeyError, TypeError, AttributeError, JMESPathError) as error:
        problem = f"It lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise invalid(f"Unable to parse pipeline definition.{place} {problem}.") from None


def _check_step(account: Account, step: Step, definition: Definition) -> None:
    arguments = _unresolved(step.arguments, definition)
    facts = {
        "IsInBranch": bool(step.branch),
        "FailSteps": sorted(name for name in step.needs if definition.steps[name].type == "Fail"),
        "Nested": [name for name, value in arguments.items() if isinstance(value, dict | list)],
    }
    rules.check("pipeline step", step.given | facts)
    for policy in step.given.get("RetryPolicies", []):
        rules.check("retry policy", policy)
    if step.type == "Condition":
        for condition in expressions.conditions_in(step.arguments["Conditions"]):
            rules.check("pipeline condition", condition)
    elif step.type == "Fail":
        shapes.ShapeReader().read(
            arguments, shapes.model_of("sagemaker").shape_for("FailStepMetadata")
        )
    elif kind := CREATES.get(step.type):
        if kind is kinds.PACKAGE:
            arguments.pop("Tags", None)  # they are its group's
        else:
            arguments[f"{kind.name}Name"] = Unresolved("its name", str)
        checked = account.checked(f"Create{kind.name}", arguments)
        if unknown := next(_dropped(arguments, checked), None):
            raise invalid(
                f"Unknown Argument member {unknown[:100]!r}. Remove it or, if it is new, "
                "upgrade botocore where sagedock is installed."
            )


def _unresolved(value: Any, definition: Definition) -> Any:
    """A copy, in which each expression has been checked and replaced by what is known of it."""
    if isinstance(value, list):
        return [_unresolved(each, definition) for each in value]
    if not isinstance(value, dict):
        return value
    if expressions.is_call(value, "Get"):
        return Unresolved(value["Get"], _type_of(value["Get"], definition))
    inner = {key: _unresolved(each, definition) for key, each in value.items()}
    if expressions.is_call(value, "Std:Join"):
        rules.check("join", value["Std:Join"])
        return Unresolved("Std:Join", str)
    if expressions.is_call(value, "Std:JsonGet"):
        rules.check("json get", value["Std:JsonGet"])
        if isinstance(path := value["Std:JsonGet"]["Path"], str):
            expressions.compile_json_path(path)
        return Unresolved("Std:JsonGet")
    return inner


def _type_of(reference: str, definition: Definition) -> type | None:
    """Raises if it names a property that its step lacks, or a file or output not declared."""
    scope, name, path = split_reference(reference)
    if scope != "Steps":
        return _TYPES[definition.declared[name]["Type"]] if scope == "Parameters" else str
    step = definition.steps[name]
    declared: dict[tuple[str | int, ...], type]
    if path.startswith("PropertyFiles."):
        files = step.given.get("PropertyFiles", [])
        declared = {("PropertyFiles", each["PropertyFileName"]): str for each in files}
        wanted: tuple[str | int, ...] = tuple(path.split(".", 1))
    elif step.type in CALLS:
        declared = {("OutputParameters", k): _TYPES.get(v, str) for k, v in step.outputs.items()}
        wanted = tuple(expressions.split(path))
    elif step.type in CREATES:
        return _described_type(step, reference, path)
    else:
        return bool if step.type == "Condition" else None
    if wanted not in declared:
        raise invalid(f"Unknown property reference [{reference[:200]}]. Declare it in {name}.")
    return declared[wanted]


def _described_type(step: Step, reference: str, path: str) -> type | None:
    """A step's properties are the answer to its Describe call, and a tuning step's trials."""
    operation, parts = f"Describe{CREATES[step.type].name}", expressions.split(path)
    if step.type == "Tuning" and parts[:1] == ["TrainingJobSummaries"]:
        operation = "ListTrainingJobsForHyperParameterTuningJob"
    shape = shapes.model_of("sagemaker").operation_model(operation).output_shape
    for part in parts:
        if shape.type_name in ("list", "map"):
            shape = shape.member if shape.type_name == "list" else shape.value
        elif not (shape := getattr(shape, "members", {}).get(part)):
            raise invalid(
                f"Unknown property reference [{reference[:200]}]. "
                f"Name a field of the answer to {operation}."
            )
    return _SHAPE_TYPES.get(shape.type_name)


def _dropped(given: Any, checked: Any) -> Iterator[str]:
    """The members that botocore's model lacks."""
    if isinstance(given, list):
        for pair in zip(given, checked, strict=True):
            yield from _dropped(*pair)
    elif isinstance(given, dict):
        for name, value in given.items():
            if value is not None:
                yield from _dropped(value, checked[name]) if name in checked else [name]
