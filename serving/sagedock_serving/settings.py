"""Everything that `serve` reads from the environment."""

import logging
import os
import pkgutil
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sagedock_contract import media_types
from sagedock_contract.artifacts import HANDLER
from sagedock_contract.errors import UserError
from sagedock_contract.runtime import limits, matrix
from sagedock_contract.settings import read_bool, read_choice, read_float, read_int
from sagedock_serving import negotiation
from sagedock_serving.errors import HttpError
from sagedock_serving.logs import LEVELS

MIB = 2**20
# Listed, not imported: the front must stay free of frameworks.
FRAMEWORKS = tuple(m.name for m in pkgutil.iter_modules([str(Path(__file__).parent / "adapters")]))
PAYLOAD_SETTING = "SAGEMAKER_MAX_PAYLOAD_IN_MB"
RESPONSE_SETTING = "TS_MAX_RESPONSE_SIZE"
# What SageMaker carries to and from a real-time endpoint.
_REAL_TIME_MB = 25
# The limit when "no limit" is set, since a body travels to its worker in one frame.
LARGEST_PAYLOAD_MB = 2047
# How long a caller may pause while sending a request or reading a reply.
SILENCE_SECONDS = 60
# Not infinity, since TensorFlow scripts pass the timeout on to a socket.
_NEVER = 14 * 24 * 3600

# Of several names for one setting, the first that is set wins.
_WORKERS = (
    "SAGEMAKER_MODEL_SERVER_WORKERS",
    "SAGEMAKER_TS_MIN_WORKERS",
    "SAGEMAKER_TS_MAX_WORKERS",
    "TS_DEFAULT_WORKERS_PER_MODEL",
)
_REQUEST_TIMEOUT = (
    "SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS",
    "SAGEMAKER_MODEL_SERVER_TIMEOUT",
    "SAGEMAKER_TS_RESPONSE_TIMEOUT",
    "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS",
    "TS_DEFAULT_RESPONSE_TIMEOUT",
    "SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS",
)
_SHARED_CODE = ("SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET", "SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX")
_AWS_SERVER_VARIABLE = re.compile(
    r"(TS|MMS)_.+|SAGEMAKER_((TS|TFS|GUNICORN|NGINX|MODEL_SERVER|MULTI_MODEL_UNIVERSAL)_.+"
    r"|USE_NGINX|SERVING_MODULE|INFERENCE_ACCELERATOR_PRESENT)"
)
_HONOURED = {
    *_WORKERS,
    *_REQUEST_TIMEOUT,
    RESPONSE_SETTING,
    "TS_MAX_REQUEST_SIZE",
    "TS_DECODE_INPUT_REQUEST",
    "SAGEMAKER_TS_BATCH_SIZE",
    "SAGEMAKER_TFS_DEFAULT_MODEL_NAME",
    "SAGEMAKER_TFS_ENABLE_BATCHING",
    "SAGEMAKER_TFS_MAX_BATCH_SIZE",
    "SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES",
}


@dataclass(frozen=True)
class Settings:
    framework: str
    address: str
    port: int
    authorization_digest: bytes
    spare_ports: range | None
    multi_model: bool
    in_transform: bool
    reload: bool
    attach: bool
    log_level: int
    json_logs: bool
    preload: tuple[str, ...]
    share_weights: bool
    optimized: bool
    program: str
    program_is_named: bool
    submit_directory: str
    shared_code: str
    hub_model: str
    default_handler: str
    default_accept: str
    decode_for_torchserve: bool
    body_type: str
    workers: int | None
    threads: int | None
    request_timeout: float
    load_timeout: float
    drain_timeout: float
    max_payload: int
    max_response: int
    transform_payload: int
    max_queued: int
    batch_size: int

    @classmethod
    def from_environment(cls) -> "Settings":
        in_transform = read_bool("SAGEMAKER_BATCH", False)
        max_payload = _max_payload()
        batch_size = _batch_size()
        multi_model = read_bool("SAGEMAKER_MULTI_MODEL", False)
        framework = _read_adapter()
        has_hub = framework == "huggingface" and not multi_model
        settings = cls(
            framework=framework,
            address=_text("SAGEDOCK_BIND_ADDRESS") or "0.0.0.0",
            port=read_int("SAGEMAKER_BIND_TO_PORT", 8080, minimum=1, maximum=65535),
            authorization_digest=_authorization_digest(),
            spare_ports=_spare_ports(),
            multi_model=multi_model,
            in_transform=in_transform,
            reload=read_bool("SAGEDOCK_RELOAD", False) and not multi_model,
            attach=read_bool("SAGEDOCK_ATTACH", False),
            log_level=_log_level(),
            json_logs=read_choice("SAGEDOCK_LOG_FORMAT", "text", ("text", "json")) == "json",
            preload=tuple(_text("SAGEDOCK_PRELOAD").replace(",", " ").split()),
            share_weights=read_bool("SAGEDOCK_SHARE_WEIGHTS", True),
            optimized=read_bool("SAGEDOCK_USE_OPTIMIZED", True),
            program=_text("SAGEMAKER_PROGRAM") or HANDLER,
            program_is_named=bool(_text("SAGEMAKER_PROGRAM")),
            submit_directory=_text("SAGEMAKER_SUBMIT_DIRECTORY"),
            shared_code=_shared_code(),
            hub_model=_text("HF_MODEL_ID") if has_hub else "",
            default_handler=_text("SAGEMAKER_HANDLER"),
            default_accept=_default_accept(),
            decode_for_torchserve=read_bool("TS_DECODE_INPUT_REQUEST", False),
            body_type=read_choice("SAGEDOCK_BODY_TYPE", "auto", ("auto", "bytes", "bytearray")),
            workers=read_int(_first_set(_WORKERS), 0, minimum=1) or None,
            threads=_threads(),
            request_timeout=read_float(
                _first_set(_REQUEST_TIMEOUT), 600 if in_transform else 60, minimum=1
            ),
            load_timeout=read_float("SAGEMAKER_STARTUP_TIMEOUT", 600, minimum=1),
            # SageMaker sends SIGKILL 30 seconds after SIGTERM.
            drain_timeout=read_float("SAGEDOCK_DRAIN_TIMEOUT", 25),
            max_payload=max_payload,
            max_response=_max_response(max_payload, in_transform),
            transform_payload=max_payload if _text(PAYLOAD_SETTING) else min(max_payload, 6 * MIB),
            max_queued=_max_queued(batch_size),
            batch_size=batch_size,
        )
        return settings.changed()

    def wanted_workers(self, gpus: int = 0) -> int:
        return self.workers or (1 if self.multi_model else gpus or limits.cpu_count())

    @property
    def has_many_workers(self) -> bool:
        return self.multi_model or self.wanted_workers() > 1

    def changed(self, **changes: Any) -> "Settings":
        """A copy with these changes. `attach` overrides them with one worker and no timeouts."""
        if self.attach:
            changes |= {"workers": 1, "request_timeout": _NEVER, "load_timeout": _NEVER}
        return replace(self, **changes)


def _read_adapter() -> str:
    if row := matrix.own_row():
        return str(row.facts["adapter"])
    return read_choice("SAGEDOCK_FRAMEWORK", "pytorch", FRAMEWORKS)


def ignored_variables(settings: Settings) -> list[str]:
    """Settings of AWS's servers that are set and have no effect here."""
    shares_code = (
        settings.shared_code and settings.multi_model and settings.framework == "tensorflow"
    )
    honoured = _HONOURED | set(_SHARED_CODE if shares_code else ())
    names = (name for name in os.environ if _AWS_SERVER_VARIABLE.fullmatch(name) and _text(name))
    return sorted(set(names) - honoured)


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _first_set(names: tuple[str, ...]) -> str:
    return next(filter(_text, names), names[0])


def _threads() -> int | None:
    """A worker's threads, from the first of OpenMP's counts for each level of nesting."""
    nested = re.fullmatch(r"([0-9]{1,9})(\s*,\s*[0-9]+)+", _text("OMP_NUM_THREADS"))
    return (int(nested[1]) if nested else read_int("OMP_NUM_THREADS", 0)) or None


def _max_payload() -> int:
    megabytes = read_float(PAYLOAD_SETTING, _REAL_TIME_MB, maximum=LARGEST_PAYLOAD_MB)
    limit = int((megabytes or LARGEST_PAYLOAD_MB) * MIB)
    torchserve_limit = _bytes("TS_MAX_REQUEST_SIZE")
    return max(limit, torchserve_limit) if _text(PAYLOAD_SETTING) else torchserve_limit or limit


def _max_response(max_payload: int, in_transform: bool) -> int:
    """The limit on a response. SageMaker limits only the requests of a transform."""
    usual = LARGEST_PAYLOAD_MB * MIB if in_transform else max(_REAL_TIME_MB * MIB, max_payload)
    return _bytes(RESPONSE_SETTING) or usual


def _bytes(name: str) -> int:
    return min(read_int(name, 0, minimum=1), LARGEST_PAYLOAD_MB * MIB)


def _authorization_digest() -> bytes:
    name = "SAGEDOCK_AUTHORIZATION_SHA256"
    if not re.fullmatch("([0-9a-fA-F]{64})?", _text(name)):
        raise UserError(f"{name} is not a digest. Set it to 64 hexadecimal digits, or unset it.")
    return bytes.fromhex(_text(name))


def _spare_ports() -> range | None:
    name = "SAGEMAKER_SAFE_PORT_RANGE"
    if not _text(name):
        return None
    ends = re.fullmatch(r"([0-9]{1,5}) *- *([0-9]{1,5})", _text(name))
    if not ends or not 0 < int(ends[1]) <= int(ends[2]) <= 65535:
        raise UserError(f"{name} is {_text(name)!r}. Set it to a range such as 9000-9999.")
    return range(int(ends[1]), int(ends[2]) + 1)


def _shared_code() -> str:
    bucket, prefix = map(_text, _SHARED_CODE)
    return f"s3://{bucket}/{prefix.strip('/')}/" if bucket and prefix else ""


def _batch_size() -> int:
    size = 1
    if read_bool("SAGEMAKER_TFS_ENABLE_BATCHING", False):
        size = read_int("SAGEMAKER_TFS_MAX_BATCH_SIZE", 8, minimum=1)
    return read_int("SAGEMAKER_TS_BATCH_SIZE", size, minimum=1)


def _max_queued(batch_size: int) -> int:
    batches = read_int("SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES", 0) if batch_size > 1 else 0
    default = batches * batch_size or max(256, 2 * batch_size)
    return read_int("SAGEDOCK_MAX_QUEUED_REQUESTS", default, minimum=1)


def _log_level() -> int:
    name = "SAGEMAKER_CONTAINER_LOG_LEVEL"
    named_level = LEVELS.get(_text(name).upper())
    return read_int(name, logging.INFO) if named_level is None else named_level


def _default_accept() -> str:
    name = "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT"
    try:
        return str(negotiation.parse(_text(name) or media_types.JSON))
    except HttpError:
        raise UserError(
            f"{name} is {_text(name)!r}. Set it to one media type, such as text/csv."
        ) from None
