"""The headers that SageMaker lets through, and its rules for their values."""

import re
from collections.abc import Mapping

from sagedock.containers.client import TARGET_MODEL
from sagedock.platform.endpoints.errors import ValidationError

PREFIX = "X-Amzn-SageMaker-"
INFERENCE_ID = f"{PREFIX}Inference-Id"
_CUSTOM_ATTRIBUTES = f"{PREFIX}Custom-Attributes"
_FROM_CONTAINER = (
    "Content-Type",
    _CUSTOM_ATTRIBUTES,
    f"{PREFIX}New-Session-Id",
    f"{PREFIX}Closed-Session-Id",
)

TARGET_VARIANT = f"{PREFIX}Target-Variant"
TARGET_CONTAINER = f"{PREFIX}Target-Container-Hostname"
NAME = re.compile(r"(?=.{1,63}\Z)[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*")
NAME_RULE = "at most 63 letters, digits and inner hyphens"

_LONGEST = {
    "Content-Type": 1024,
    "Accept": 1024,
    _CUSTOM_ATTRIBUTES: 1024,
    TARGET_MODEL: 1024,
    INFERENCE_ID: 64,
    f"{PREFIX}Enable-Explanations": 64,
    f"{PREFIX}Prefix-Aware-Id": 64,
    f"{PREFIX}Session-Id": 256,
}


def check_target(received: Mapping[str, str], variant: str, container: str | None) -> None:
    """Refuse a request that asks for another part of the endpoint than the one that has it."""
    parts = {
        TARGET_VARIANT: variant,
        TARGET_CONTAINER: container,
        f"{PREFIX}Inference-Component": None,
    }
    for name, only in parts.items():
        if received.get(name, only) != only:
            fix = f"Use {only}, or leave it out." if only else "Leave it out."
            raise ValidationError(f"This endpoint has nothing that matches {name}. {fix}")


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
