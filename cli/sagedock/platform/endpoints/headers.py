"""The headers that SageMaker lets through, and its rules for their values."""

import re
from collections.abc import Iterable, Mapping

from sagedock.containers.client import TARGET_MODEL
from sagedock.platform.endpoints.errors import ValidationError

PREFIX = "X-Amzn-SageMaker-"
INFERENCE_ID = f"{PREFIX}Inference-Id"
CUSTOM_ATTRIBUTES = f"{PREFIX}Custom-Attributes"
_FROM_CONTAINER = (
    "Content-Type",
    CUSTOM_ATTRIBUTES,
    f"{PREFIX}New-Session-Id",
    f"{PREFIX}Closed-Session-Id",
)

TARGET_VARIANT = f"{PREFIX}Target-Variant"
TARGET_CONTAINER = f"{PREFIX}Target-Container-Hostname"
INFERENCE_COMPONENT = f"{PREFIX}Inference-Component"
NAME = re.compile(r"(?=.{1,63}\Z)[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*")
NAME_RULE = "at most 63 letters, digits and inner hyphens"

_LONGEST = {
    "Content-Type": 1024,
    "Accept": 1024,
    CUSTOM_ATTRIBUTES: 1024,
    TARGET_MODEL: 1024,
    INFERENCE_ID: 64,
    f"{PREFIX}Enable-Explanations": 64,
    f"{PREFIX}Prefix-Aware-Id": 64,
    f"{PREFIX}Session-Id": 256,
}


def no_match(header: str, choices: Iterable[str | None]) -> ValidationError:
    """The error for a request that names no part, or the wrong part, of an endpoint."""
    names = ", ".join(filter(None, choices))
    fix = f"Set it to one of: {names}." if names else "Leave it out."
    return ValidationError(f"{header} matches nothing in this endpoint. {fix}")


def for_container(received: Mapping[str, str], prefixed: tuple[str, ...] = ()) -> dict[str, str]:
    """What the container may see. An operation carries those in `prefixed` under a longer name."""
    passed = {}
    for name, longest in _LONGEST.items():
        if value := received.get(PREFIX + name if name in prefixed else name):
            if len(value) > longest or not value.isascii():
                raise ValidationError(f"{name} must be at most {longest} ASCII characters.")
            passed[name] = value
    return passed


def for_caller(answered: Mapping[str, str], variant: str) -> dict[str, str]:
    passed = {name: answered[name] for name in _FROM_CONTAINER if name in answered}
    return passed | {"x-Amzn-Invoked-Production-Variant": variant}
