"""The description of an endpoint, which `serve` makes from its options and `up` from a config."""

from collections.abc import Sequence
from dataclasses import dataclass

from sagedock.containers import quotas
from sagedock.platform.endpoints.model_container import ModelContainer


@dataclass(frozen=True)
class CaptureSpec:
    destination: str
    """The s3:// prefix that takes a folder for each hour."""
    percentage: int
    modes: Sequence[str]
    """Input, Output or both."""
    csv_types: Sequence[str] = ()
    json_types: Sequence[str] = ()
    """A body of any other type is stored in base64."""


@dataclass(frozen=True)
class VariantSpec:
    containers: Sequence[ModelContainer]
    name: str = "AllTraffic"
    weight: float = 1
    is_direct: bool = False
    """Whether callers choose a container by its host name. Otherwise they are called in series."""
    largest_body: int = quotas.PAYLOAD_BYTES
    max_concurrency: int | None = None
    capture: CaptureSpec | None = None


@dataclass(frozen=True)
class AsyncSpec:
    output: str
    """The s3:// prefix, or the full path of the folder, that takes the answers."""
    inputs: str
    """The only prefix or folder below which a call may read, or "" for none."""
    failures: str | None = None
    """Where failures go, if not beside the answers."""
    at_once: int | None = None
    writes_failures: bool = True
    """Otherwise only the log tells of them."""


@dataclass(frozen=True, kw_only=True)
class EndpointSpec:
    variants: Sequence[VariantSpec]
    asynchronous: AsyncSpec | None
    """With None, it takes no asynchronous calls."""
    is_synchronous: bool = True
    """Whether it takes the other calls."""
    restarts: bool = False
    """Whether a container that ends is started again. Otherwise it fails the endpoint."""
    drain_seconds: float | None = None
    """How long its requests may take to finish when it is stopped or replaced."""
