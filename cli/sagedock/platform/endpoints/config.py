"""The options of `sagedock serve` and `sagedock.Endpoint`."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from sagedock.platform.artifacts import ModelOptions
from sagedock.platform.endpoints import headers
from sagedock.storage import s3
from sagedock.wording import option
from sagedock_contract import aws
from sagedock_contract.errors import UserError


@dataclass(frozen=True)
class EndpointConfig(ModelOptions):
    path: str | os.PathLike[str] | None
    _: KW_ONLY
    environment: Mapping[str, str] | None = None  # type: ignore[assignment]
    name: str | None = None
    """The name that callers must use, or None for any."""
    host: str = "127.0.0.1"
    port: int = 0
    store: bool | None = None
    max_models: int | None = None
    reload: bool = False
    async_input: str | os.PathLike[str] | None = None
    async_output: str | os.PathLike[str] | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "environment", dict(self.environment or {}))
        super().__post_init__()
        if self.name is not None and not headers.NAME.fullmatch(self.name):
            raise UserError(f"{self.name!r} cannot name an endpoint. Use {headers.NAME_RULE}.")
        if self.max_models is not None and self.max_models < 1:
            raise UserError(f"max_models is {self.max_models}. It must be 1 or more.")
        if self.reload and s3.is_address(os.fspath(self.path or "")):
            raise UserError("Only local files can be watched. Download them, or do not reload.")
        if self.async_input is not None:
            object.__setattr__(self, "async_input", _input_root(os.fspath(self.async_input)))
        if self.names_framework or not self.framework_version:  # or a job may yet name it
            self.image_for("inference")


def _input_root(given: str) -> str:
    if s3.is_address(given) and aws.split_s3_address(given)[0]:
        return given
    if os.path.isdir(folder := os.path.expanduser(given)):
        return os.path.abspath(folder)
    raise UserError(
        f"{option('async_input')} is {given!r}. Give a folder that exists, or s3://BUCKET/PREFIX."
    )
