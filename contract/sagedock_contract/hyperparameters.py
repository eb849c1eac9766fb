"""What a hyperparameter means, whichever client spelled it."""

import ast
import json
from dataclasses import dataclass
from typing import Any

from sagedock_contract.json_files import exceeds_depth

_RESERVED_PREFIX = "sagemaker_"
_OTHER_RESERVED_NAMES = ("_tuning_objective_metric", "default_user_module_name")


@dataclass(frozen=True)
class Hyperparameter:
    text: str
    """What the script receives as an argument."""
    value: Any
    """What AWS's toolkit makes of it, which is what SM_HPS holds."""

    @classmethod
    def decode(cls, stored: str) -> "Hyperparameter":
        """Read a value as hyperparameters.json stores it: JSON inside a string, or bare text."""
        try:
            value = json.loads(stored)
        except (ValueError, RecursionError):
            return cls(_printed_collection_as_json(stored) or stored, stored)
        if exceeds_depth(value):
            return cls(stored, stored)
        if value is None:
            return cls("", None)
        return cls(str(value) if isinstance(value, str | bool) else stored, value)


def is_reserved(name: str) -> bool:
    """Whether the name is meant for `train`, and so is left out of the script's arguments."""
    return name.startswith(_RESERVED_PREFIX) or name in _OTHER_RESERVED_NAMES


def to_arguments(hyperparameters: dict[str, Hyperparameter]) -> list[str]:
    """The script's arguments: sorted, with one dash before a one-letter name, as on AWS."""
    arguments = []
    for name in sorted(hyperparameters):
        if not is_reserved(name):
            arguments += [f"--{name}" if len(name) > 1 else f"-{name}", hyperparameters[name].text]
    return arguments


def _printed_collection_as_json(text: str) -> str | None:
    """The JSON for a list or a dictionary that the SDK's generic Estimator wrote with `str()`."""
    if not text.startswith(("[", "{")):
        return None
    try:
        value = ast.literal_eval(text)
        return json.dumps(value, ensure_ascii=False) if str(value) == text else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
