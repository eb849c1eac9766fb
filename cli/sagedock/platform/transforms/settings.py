"""What the caller asks of a transform, completed by the container's execution parameters."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Literal

from sagedock.containers import client
from sagedock.platform.artifacts import ModelOptions
from sagedock.platform.transforms.jsonpath import compile_path
from sagedock.wording import option
from sagedock_contract.errors import UserError

MIB = 2**20
MAX_MB_IN_FLIGHT = 100
MAX_TIMEOUT_SECONDS = 3600
STRATEGIES = ("multi-record", "single-record")
LINE_OR_NONE = ("line", "none")
COMPRESSIONS = ("gzip", "none")
HEADERS = ("present", "absent")
JOIN_SOURCES = ("input", "none")
_DEFAULT_PAYLOAD_MB = 6
_PARAMETERS_SECONDS = 60


@dataclass(frozen=True)
class TransformJob(ModelOptions):
    """A batch transform to run. The fields match the arguments of `sagedock transform`."""

    model: str | PathLike[str] | None
    """An artifact or a job folder, on disk or in S3. None is the model that HF_MODEL_ID names."""
    input: str | PathLike[str]
    """The file or folder to transform, on disk or in S3."""
    output: str | PathLike[str]
    """The folder or s3:// prefix that gets a `<name>.out` for each input."""
    content_type: str | None = None
    """The inputs' media type. By default it is guessed from the file names."""
    accept: str | None = None
    """The outputs' media type, such as text/csv."""
    split: Literal["line", "none"] | None = None
    """Whether to split files into lines. By default only CSV and JSON Lines are split."""
    assemble: Literal["line", "none"] | None = None
    """Whether to end each response with a line feed. By default this follows `split`."""
    skip_lines: int = 0
    """The number of lines to skip at the start of each file."""
    strategy: Literal["multi-record", "single-record"] | None = None
    """Whether a request holds many records or one. By default the container chooses."""
    max_payload_mb: int | None = None
    """The largest request, or 0 for no limit on whole files. By default the container chooses."""
    concurrency: int | None = None
    """The number of requests at a time. By default the container chooses."""
    retries: int = 3
    """How many times to retry a request after a server error or a timeout."""
    timeout: float = 600
    """How many seconds to wait for each response."""
    _: KW_ONLY
    quiet: bool = False
    """Whether to show the container's log only if the container fails."""
    compression: Literal["gzip", "none"] | None = None
    """How the inputs are compressed. By default gzipped text is detected."""
    header: Literal["present", "absent"] | None = None
    """Whether each CSV file begins with a header. By default this is guessed from its rows."""
    input_filter: str | None = None
    """A JSONPath for the part of each record to send, such as `$[1:]`."""
    join_source: Literal["input", "none"] | None = None
    """Give "input" to join each input record to its result."""
    output_filter: str | None = None
    """A JSONPath for the part of each result to keep, after any join, such as `$[0,-1]`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        choices = {
            "split": LINE_OR_NONE,
            "assemble": LINE_OR_NONE,
            "strategy": STRATEGIES,
            "compression": COMPRESSIONS,
            "header": HEADERS,
            "join_source": JOIN_SOURCES,
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise UserError(f"{name} is {value!r}. Choose {' or '.join(allowed)}.")
        minimums = {"skip_lines": 0, "max_payload_mb": 0, "concurrency": 1, "retries": 0}
        for name, least in minimums.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise UserError(f"{name} is {value}. It must be {least} or more.")
        if not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            raise UserError(f"The timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS} s.")
        for text in filter(None, (self.content_type, self.accept)):
            if not (text.isascii() and text.isprintable()):
                raise UserError(f"{text!r} is not a media type. Give one such as text/csv.")
        _require_room(self.concurrency or 1, self.max_payload_mb or 0)
        for path in filter(None, (self.input_filter, self.output_filter)):
            compile_path(path)

    @property
    def rewrites_answers(self) -> bool:
        """Whether the results are joined or filtered."""
        return self.join_source == "input" or (self.output_filter or "$") != "$"

    @property
    def processes_data(self) -> bool:
        """Whether the job has any filter or join."""
        return self.rewrites_answers or (self.input_filter or "$") != "$"

    def container_environment(self) -> dict[str, str]:
        """The container's SAGEMAKER_* batch variables. As on SageMaker, unset ones are omitted."""
        chosen = {
            "SAGEMAKER_BATCH": "true",
            "SAGEMAKER_BATCH_STRATEGY": self.strategy and self.strategy.upper().replace("-", "_"),
            "SAGEMAKER_MAX_PAYLOAD_IN_MB": self.max_payload_mb,
            "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": self.concurrency,
        }
        return {name: str(value) for name, value in chosen.items() if value is not None}


@dataclass(frozen=True)
class ExecutionParameters:
    single_record: bool
    payload_mb: int
    """The largest request, or 0 for no limit."""
    concurrency: int

    def __str__(self) -> str:
        return (
            f"BatchStrategy={'SingleRecord' if self.single_record else 'MultiRecord'}, "
            f"MaxPayloadInMB={self.payload_mb}, MaxConcurrentTransforms={self.concurrency}"
        )


def negotiate(job: TransformJob, container_url: str) -> ExecutionParameters:
    """Choose the parameters: the job's, or else the container's, or else the defaults."""
    parameters = _execution_parameters(container_url)
    strategy = job.strategy or str(parameters.get("BatchStrategy", "MULTI_RECORD"))
    spelling = strategy.lower().replace("-", "").replace("_", "")
    if spelling not in ("multirecord", "singlerecord"):
        raise _bad_parameter("BatchStrategy", strategy, "strategy")
    payload_mb = job.max_payload_mb
    if payload_mb is None:
        payload_mb = _count(parameters, "MaxPayloadInMB", _DEFAULT_PAYLOAD_MB, 0, "max_payload_mb")
    concurrency = job.concurrency or _count(
        parameters, "MaxConcurrentTransforms", 1, 1, "concurrency"
    )
    _require_room(concurrency, payload_mb)
    return ExecutionParameters(spelling == "singlerecord", payload_mb, concurrency)


def _execution_parameters(url: str) -> Mapping[str, object]:
    """Ask the container for its parameters. The route is optional."""
    try:
        reply = client.request("GET", f"{url}/execution-parameters", seconds=_PARAMETERS_SECONDS)
    except OSError:
        return {}
    if reply.status != 200 or not reply.body.strip():
        return {}
    with suppress(ValueError, RecursionError):
        if isinstance(parameters := reply.json(), dict):
            return parameters
    raise UserError(
        "The container's /execution-parameters gave no JSON object, but: "
        f"{client.summary(reply.body)}. Have it give one, or answer 404."
    )


def _count(
    parameters: Mapping[str, object], name: str, default: int, least: int, setting: str
) -> int:
    value = parameters.get(name, default)
    with suppress(ValueError):
        if (count := int(str(value))) >= least:
            return count
    raise _bad_parameter(name, value, setting)


def _bad_parameter(name: str, value: object, setting: str) -> UserError:
    return UserError(
        f"The container's /execution-parameters gave {value!r} as {name}. "
        f"Fix it, or override it with {option(setting)}."
    )


def _require_room(concurrency: int, payload_mb: int) -> None:
    if concurrency * payload_mb > MAX_MB_IN_FLIGHT:
        raise UserError(
            f"{concurrency} at a time of {payload_mb} MB each is more than SageMaker's "
            f"{MAX_MB_IN_FLIGHT} MB. Lower {option('concurrency')} or {option('max_payload_mb')}."
        )
