"""The three files in input/config that describe a training job.

Each may be missing, so that someone who mounts /opt/ml by hand needs only data.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import Hyperparameter
from sagedock_contract.json_files import SpelledFloat, read_object
from sagedock_contract.paths import Layout

HYPERPARAMETERS_FILE = "hyperparameters.json"
RESOURCE_CONFIG_FILE = "resourceconfig.json"
INPUT_DATA_CONFIG_FILE = "inputdataconfig.json"

DEFAULT_HOST = "algo-1"
DEFAULT_INTERFACE = "eth0"
INPUT_MODES = ("File", "FastFile", "Pipe")

_CHANNEL_NAME = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,64}")
_HOST_NAME = re.compile(r"(?=.{1,253}$)[A-Za-z0-9][\w-]{0,62}(\.[\w-]{1,63})*", re.ASCII)
_PIPE_NAME = re.compile(r"(.+)_\d+")
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Resources:
    current_host: str
    hosts: tuple[str, ...]
    interface: str
    content: dict[str, Any]
    """The whole file, with the defaults filled in."""


@dataclass(frozen=True)
class JobConfig:
    hyperparameters: dict[str, Hyperparameter]
    resources: Resources
    channels: dict[str, dict[str, Any]]


def read_config(layout: Layout) -> JobConfig:
    return JobConfig(read_hyperparameters(layout), read_resources(layout), read_channels(layout))


def write_config(
    layout: Layout,
    hyperparameters: Mapping[str, str],
    channels: Mapping[str, bool],
    host: str = DEFAULT_HOST,
    hosts: Sequence[str] = (DEFAULT_HOST,),
) -> None:
    """Make the tree that a job starts with. `channels` maps each name to whether it is sharded."""
    described = {
        name: {
            "TrainingInputMode": "File",
            "S3DistributionType": "ShardedByS3Key" if sharded else "FullyReplicated",
            "RecordWrapperType": "None",
        }
        for name, sharded in channels.items()
    }
    resources = {
        "current_host": host,
        "hosts": list(hosts),
        "network_interface_name": DEFAULT_INTERFACE,
        "current_instance_type": "local",
    }
    for folder in (layout.config, layout.data, layout.model, layout.output_data):
        folder.mkdir(parents=True, exist_ok=True)
    (layout.config / HYPERPARAMETERS_FILE).write_text(json.dumps(dict(hyperparameters)))
    (layout.config / INPUT_DATA_CONFIG_FILE).write_text(json.dumps(described))
    (layout.config / RESOURCE_CONFIG_FILE).write_text(json.dumps(resources))


def validate_channel_name(name: str) -> None:
    if not _CHANNEL_NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot name a channel. Use up to 64 letters, digits, '.', '-' and '_'."
        )


def validate_hyperparameter(name: str, text: str) -> None:
    """Refuse what can be neither an argument nor an environment variable."""
    if not name or "=" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name a hyperparameter. Use printable text without '='.")
    if _NUL_OR_SURROGATE.search(text):
        raise UserError(
            f"The hyperparameter {name} holds a NUL or invalid Unicode, so it cannot be passed "
            "as an argument. Encode the value, or put it in a channel."
        )


def read_hyperparameters(layout: Layout) -> dict[str, Hyperparameter]:
    hyperparameters = {}
    for name, stored in read_object(layout.config / HYPERPARAMETERS_FILE).items():
        if isinstance(stored, SpelledFloat):
            stored = stored.text
        elif not isinstance(stored, str):
            stored = json.dumps(stored, ensure_ascii=False)
        hyperparameters[name] = Hyperparameter.decode(stored)
        validate_hyperparameter(name, hyperparameters[name].text)
    return hyperparameters


def read_resources(layout: Layout) -> Resources:
    path = layout.config / RESOURCE_CONFIG_FILE
    content = read_object(path)
    hosts = content.setdefault("hosts", [content.get("current_host", DEFAULT_HOST)])
    if not hosts or not _is_host_list(hosts) or len(set(hosts)) < len(hosts):
        raise UserError(f'In {path}, "hosts" must list different host names, such as ["algo-1"].')
    current = content.setdefault("current_host", hosts[0] if len(hosts) == 1 else None)
    if current not in hosts:
        raise UserError(f'In {path}, "current_host" must be one of: {", ".join(hosts)}.')
    for key in ("network_interface_name", "current_instance_type", "current_group_name"):
        if not isinstance(content.get(key, ""), str):
            raise UserError(f'In {path}, "{key}" must be a string. Correct it or leave it out.')
    _validate_groups(content.get("instance_groups", []), hosts, path)
    interface = content.get("network_interface_name", DEFAULT_INTERFACE)
    return Resources(current, tuple(hosts), interface, content)


def read_channels(layout: Layout) -> dict[str, dict[str, Any]]:
    path = layout.config / INPUT_DATA_CONFIG_FILE
    channels = read_object(path) or _discover_channels(layout.data)
    for name, channel in channels.items():
        validate_channel_name(name)
        mode = channel.get("TrainingInputMode", "File") if isinstance(channel, dict) else None
        known = [known for known in INPUT_MODES if known.lower() == str(mode).lower()]
        if not known:
            raise UserError(
                f'In {path}, the channel {name} must be an object whose "TrainingInputMode" is '
                f"one of {', '.join(INPUT_MODES)}."
            )
        channel["TrainingInputMode"] = known[0]
    return channels


def _discover_channels(data: Path) -> dict[str, Any]:
    modes = {}
    for entry in sorted(data.glob("[!.]*")):
        if entry.is_dir() and entry.name not in ("lost+found", "__MACOSX"):
            modes[entry.name] = "File"
        elif entry.is_fifo() and (pipe := _PIPE_NAME.fullmatch(entry.name)):
            modes[pipe[1]] = "Pipe"
    return {name: {"TrainingInputMode": mode} for name, mode in modes.items()}


def _is_host_list(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(name, str) and _HOST_NAME.fullmatch(name) for name in value
    )


def _validate_groups(groups: Any, hosts: list[str], path: Path) -> None:
    if not isinstance(groups, list) or not all(
        isinstance(group, dict)
        and isinstance(group.get("instance_group_name"), str)
        and _is_host_list(group.get("hosts"))
        and set(group["hosts"]) <= set(hosts)
        for group in groups
    ):
        raise UserError(
            f'In {path}, each of "instance_groups" must have an "instance_group_name", and '
            '"hosts" that are among the job\'s.'
        )
