"""Debugger rules as users name them, and the hook configuration that each one needs."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError

END_OF_JOB_MARKER = "training_job_end.ts"

# How `python -m sagedock_debugger` and `sagedock debug` exit, besides 0 and 2 (bad usage).
EXIT_ERROR = 1
EXIT_FIRED = 3
EXIT_NOT_EVALUATED = 4

LONGEST_SPEC = 4096


@dataclass(frozen=True)
class RuleSpec:
    name: str
    """A built-in rule's name in snake case, or the user's class."""
    parameters: Mapping[str, Any]
    """Typed and completed with defaults for a built-in rule; as written for the user's own."""
    file: Path | None = None


def _number(text: str) -> float:
    if math.isnan(value := float(text)):
        raise ValueError
    return value


def _percentage(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) <= 100:
        raise ValueError
    return value


def _whole(text: str, least: int = 0) -> int:
    if (value := int(text)) < least:
        raise ValueError
    return value


def _names(text: str) -> tuple[str, ...]:
    if not (names := tuple(filter(None, map(str.strip, text.split(","))))):
        raise ValueError
    return names


def _patterns(text: str) -> tuple[str, ...]:
    patterns = _names(text)
    for pattern in patterns:
        re.compile(pattern)
        if pattern.count("{") != pattern.count("}"):  # `x{1,2}`, cut at its comma
            raise ValueError
    return patterns


@dataclass(frozen=True)
class _Kind:
    description: str
    parse: Callable[[str], Any]


_NUMBER = _Kind("a number", _number)
_PERCENT = _Kind("a percentage from 0 to 100", _percentage)
_WHOLE = _Kind("a whole number", _whole)
_COUNT = _Kind("a whole number from 1", lambda text: _whole(text, 1))
_PAIR_OR_MORE = _Kind("a whole number from 2", lambda text: _whole(text, 2))
_FLAG = _Kind("true or false", lambda text: {"true": True, "false": False}[text.lower()])
_NAMES = _Kind("names with commas between", _names)
_PATTERNS = _Kind("regular expressions with commas between, and none within", _patterns)
_MODE = _Kind(
    "TRAIN, EVAL or GLOBAL",
    lambda text: {"train": "TRAIN", "eval": "EVAL", "global": "GLOBAL"}[text.lower()],
)

_SELECTION = {"collection_names": (_NAMES, ()), "tensor_regex": (_PATTERNS, ())}
_ACTIVITY = {"threshold_inactivity": (_PERCENT, 1.0), "threshold_layer": (_PERCENT, 50.0)}
_LABELS, _PREDICTIONS = "labels$|Loss_input_1$", "predictions$|Loss_input_0$"

# Each rule's collections, which `collection_names` or `tensor_regex` replace, and its parameters.
_RULES: dict[str, tuple[tuple[str, ...], dict[str, tuple[_Kind, object]]]] = {
    "vanishing_gradient": (("gradients",), {"threshold": (_NUMBER, 1e-7)}),
    "exploding_tensor": (("gradients", "losses"), {**_SELECTION, "only_nan": (_FLAG, False)}),
    "all_zero": (("weights", "gradients"), {**_SELECTION, "threshold": (_PERCENT, 100.0)}),
    "tensor_variance": (
        ("weights",),
        {**_SELECTION, "min_threshold": (_NUMBER, None), "max_threshold": (_NUMBER, None)},
    ),
    "unchanged_tensor": (
        ("weights",),
        {
            **_SELECTION,
            "num_steps": (_PAIR_OR_MORE, 3),
            "rtol": (_NUMBER, 1e-5),
            "atol": (_NUMBER, 1e-8),
            "equal_nan": (_FLAG, False),
        },
    ),
    "weight_update_ratio": (
        ("weights",),
        {
            "num_steps": (_COUNT, 1),
            "large_threshold": (_NUMBER, 10.0),
            "small_threshold": (_NUMBER, 1e-8),
            "epsilon": (_NUMBER, 1e-9),
        },
    ),
    "dead_relu": (("relu_output",), {**_SELECTION, **_ACTIVITY}),
    "saturated_activation": (
        ("tanh_input", "sigmoid_input"),
        {
            **_SELECTION,
            **_ACTIVITY,
            "threshold_tanh_min": (_NUMBER, -9.4999),
            "threshold_tanh_max": (_NUMBER, 9.4999),
            "threshold_sigmoid_min": (_NUMBER, -23.0),
            "threshold_sigmoid_max": (_NUMBER, 16.99999),
        },
    ),
    "poor_weight_initialization": (
        ("relu_input", "gradients", "losses"),
        {
            "activation_inputs_regex": (_PATTERNS, ()),
            "threshold": (_NUMBER, 10.0),
            "distribution_range": (_NUMBER, 0.001),
            "patience": (_COUNT, 5),
            "steps": (_COUNT, 10),
        },
    ),
    "loss_not_decreasing": (
        ("losses",),
        {
            **_SELECTION,
            "use_losses_collection": (_FLAG, False),
            "num_steps": (_COUNT, 10),
            "diff_percent": (_PERCENT, 0.1),
            "mode": (_MODE, None),
        },
    ),
    "overfit": (
        ("losses",),
        {
            **_SELECTION,
            "start_step": (_WHOLE, 0),
            "patience": (_WHOLE, 1),
            "ratio_threshold": (_NUMBER, 0.1),
        },
    ),
    "overtraining": (
        ("losses",),
        {
            **_SELECTION,
            "patience_train": (_COUNT, 5),
            "patience_validation": (_COUNT, 10),
            "delta": (_NUMBER, 0.01),
        },
    ),
    "class_imbalance": (
        (),
        {
            "threshold_imbalance": (_NUMBER, 10.0),
            "threshold_misprediction": (_NUMBER, 0.7),
            "samples": (_COUNT, 500),
            "argmax": (_FLAG, True),
            "labels_regex": (_PATTERNS, (_LABELS,)),
            "predictions_regex": (_PATTERNS, (_PREDICTIONS,)),
        },
    ),
}
RULE_NAMES = tuple(_RULES)
DEFAULT_RULES = tuple(name for name in _RULES if name != "tensor_variance")

_CORE_COLLECTIONS = ("weights", "biases", "gradients", "losses")
_ACTIVATION_COLLECTIONS = ("relu_input", "relu_output", "tanh_input", "sigmoid_input")
# Denser at first, so that a short job can be judged and a broken one is caught early.
_EARLY_STEPS = "0,10,20,50,100,200"


def parse_rule(text: str) -> RuleSpec:
    """Read `NAME[:key=value,...]` or `path.py:Class[:key=value,...]`."""
    if len(text) > LONGEST_SPEC:
        raise UserError(f"A rule cannot be longer than {LONGEST_SPEC} characters. Shorten it.")
    text = text.strip()
    if own := re.fullmatch(r"([^:]+\.py) *: *([^\W\d]\w*) *(?::(.*))?", text, re.DOTALL):
        return RuleSpec(own[2], _split_parameters(own[2], own[3] or ""), Path(own[1]).expanduser())

    typed_name, _, rest = text.partition(":")
    name = _built_in_name(typed_name)
    known = _RULES[name][1]
    parameters = {key: default for key, (_, default) in known.items()}
    for key, value in _split_parameters(name, rest, _snake_case).items():
        if key not in known:
            raise UserError(f"{name} has no parameter {key!r}. Choose from {', '.join(known)}.")
        kind = known[key][0]
        try:
            parameters[key] = kind.parse(value)
        except (ValueError, KeyError, re.error, RecursionError, OverflowError):
            problem = f"{name}'s {key} cannot be {value!r}."
            raise UserError(f"{problem} Give {kind.description}.") from None
    limits = {parameters.get("min_threshold"), parameters.get("max_threshold")}
    if name == "tensor_variance" and limits == {None}:
        raise UserError(f"{name} has no default limits. Give min_threshold or max_threshold.")
    return RuleSpec(name, parameters)


def _snake_case(key: str) -> str:
    return key.lower().replace("-", "_")


def _built_in_name(text: str) -> str:
    letters = re.sub(r"[-_\s]", "", text).lower()
    for name in _RULES:
        if name.replace("_", "") == letters:
            return name
    raise UserError(
        f"There is no rule {text!r}. Choose from {', '.join(_RULES)}, "
        "or name your own as path.py:Class."
    )


def _split_parameters(rule: str, text: str, spell: Callable[[str], str] = str) -> dict[str, str]:
    """A comma ends a value only before `key=`, since values may be lists."""
    parameters: dict[str, str] = {}
    for item in filter(str.strip, re.split(r",(?=\s*[\w-]+\s*=)", text.strip(" ,"))):
        key, separator, value = (part.strip() for part in item.partition("="))
        if not key or not separator:
            raise UserError(f"{item!r} is not a parameter of {rule}. Write key=value.")
        if spell(key) in parameters:
            raise UserError(f"{rule} is given {key!r} twice. Remove one.")
        parameters[spell(key)] = value
    return parameters


def collections_of(rule: RuleSpec) -> tuple[str, ...]:
    """The collections that the rule reads."""
    if rule.file:
        return _CORE_COLLECTIONS
    chosen: tuple[str, ...] = rule.parameters.get("collection_names", ())
    if rule.parameters.get("use_losses_collection"):
        return (*chosen, "losses")
    return chosen if chosen or rule.parameters.get("tensor_regex") else _RULES[rule.name][0]


def patterns_of(rule: RuleSpec) -> tuple[str, ...]:
    """Expressions for the names of further tensors that the rule reads."""
    values = [] if rule.file else [v for k, v in rule.parameters.items() if k.endswith("_regex")]
    return tuple(pattern for patterns in values for pattern in patterns)


def hook_config(rules: Sequence[RuleSpec], base: Mapping[str, Any]) -> dict[str, Any]:
    """The content of debughookconfig.json: `base`, with the collections that it lacks."""
    entries = {
        entry["CollectionName"]: entry for entry in base.get("CollectionConfigurations") or []
    }

    def add(name: str, interval: int, patterns: Sequence[str] = ()) -> None:
        settings = {"save_interval": str(interval)}
        if interval > 10:
            settings |= {"train.save_steps": _EARLY_STEPS, "global.save_steps": _EARLY_STEPS}
        if patterns:
            settings["include_regex"] = ",".join(patterns)
        entries.setdefault(name, {"CollectionName": name, "CollectionParameters": settings})

    for number, rule in enumerate(rules):
        for name in collections_of(rule):
            # Any other name is the script's or the base's to define, and would stop the hook.
            if name in _CORE_COLLECTIONS:
                add(name, 1 if name == "losses" else 500)
            elif name in _ACTIVATION_COLLECTIONS:
                add(name, 500, [name])
        if patterns := patterns_of(rule):
            reads_losses = _RULES[rule.name][0] == ("losses",)
            interval = 1 if reads_losses else 10 if rule.name == "class_imbalance" else 500
            add(f"{rule.name}_{number}", interval, patterns)
    return {**base, "CollectionConfigurations": list(entries.values())}
