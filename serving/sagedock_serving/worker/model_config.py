"""TorchServe's model-config.yaml: settings for one model, which override the endpoint's."""

from typing import Any

import yaml

from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

# Of two keys for one setting, the later wins.
_HONOURED = {
    "maxWorkers": "workers",
    "minWorkers": "workers",
    "batchSize": "batch_size",
    "responseTimeout": "request_timeout",
}
# The rest of what TorchServe itself reads. Any other key is for the handler.
_IGNORED = (
    *("maxBatchDelay", "startupTimeout", "deviceType", "deviceIds", "parallelType"),
    *("parallelLevel", "torchrun", "maxRetryTimeoutInSec", "clientTimeoutInMills", "jobQueueSize"),
    *("useJobTicket", "sequenceMaxIdleMSec", "sequenceTimeoutMSec", "maxSequenceJobQueueSize"),
    *("maxNumSequence", "continuousBatching", "sequenceBatching", "asyncCommunication", "useVenv"),
)


def read(artifact: OpenedArtifact) -> Any:
    name = artifact.manifest_entry("configFile")
    return (yaml.safe_load((artifact.folder / name).read_bytes()) if name else None) or {}


def apply(config: Any, settings: Settings) -> Settings:
    changes: dict[str, Any] = {
        field: config[key] for key, field in _HONOURED.items() if _is_count(config, key)
    }
    return settings.changed(**changes) if changes else settings


def warn_of_ignored(config: Any, model: str) -> None:
    for key in (*_HONOURED, *_IGNORED) if isinstance(config, dict) else ():
        if key in config and not (key in _HONOURED and _is_count(config, key)):
            why = (
                "it is not a whole number above 0"
                if key in _HONOURED
                else "this image does not run TorchServe"
            )
            log.warning("Model %r: %s in its config file has no effect, as %s.", model, key, why)


def _is_count(config: Any, key: str) -> bool:
    return isinstance(config, dict) and type(config.get(key)) is int and config[key] > 0
