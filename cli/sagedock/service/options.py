"""What the user asks of the service."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.containers import runner_named
from sagedock.service.function_files import FunctionFile
from sagedock.wording import option
from sagedock_contract.errors import UserError


def default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "sagedock/up")


def _region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    home: Path
    port: int = 0
    runner: str = "docker"
    s3_endpoint: str | None = None
    slots: int | None = None
    """How many containers of jobs may run at once."""
    current_versions: bool = False
    """Whether the current rows stand in for every tag."""
    functions: Mapping[str, FunctionFile] = field(default_factory=dict)
    """The files that stand in for Lambda functions, by the function's name."""
    region: str = field(default_factory=_region)

    def __post_init__(self) -> None:
        runner_named(self.runner)  # raises if there is none
        if self.slots is not None and self.slots < 1:
            raise UserError(f"{option('slots')} must be 1 or more.")
