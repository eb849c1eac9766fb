"""Translates a launch into the options of `docker create`."""

import os
import re
from collections.abc import Mapping

from sagedock.containers.resources import ALL_GPUS, ResourceLimits
from sagedock.containers.runner import Launch
from sagedock.images.certificates import CERTIFICATE_SETTINGS, host_certificates
from sagedock.images.engine import NVIDIA_DEVICES, WITHOUT_GPUS, bind
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE

CERTIFICATES = "/etc/sagedock-host-certificates.pem"
# Only a ceiling. Docker's own 64 MB is too little for a DataLoader's workers.
SHARED_MEMORY = "8g"
# How this machine's network reaches the Hugging Face Hub. Cloud code has no place to say so.
_HUB_SETTINGS = ("HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_LONGEST_FILE_LINE = 60_000
# These choose the code that the client runs, or the engine that it calls.
_STEERS_THE_CLIENT = re.compile(
    "(LD|DYLD|XDG|CONTAINERS)_.*|DOCKER_(HOST|CONFIG|CONTEXT)|PATH|HOME|BASH_ENV|GCONV_PATH"
)


def create_options(launch: Launch) -> list[str]:
    options = ["--pull=never", "--log-driver=none", f"--shm-size={SHARED_MEMORY}"]
    options.append(bind(launch.base, DEFAULT_BASE, writable=True))
    options += [bind(m.source, DEFAULT_BASE / m.target, m.writable) for m in launch.mounts]
    options += [bind(v.source, v.target, v.writable) for v in launch.volumes]
    has_code = any(mount.target == "code" for mount in launch.mounts)
    if not has_code and not (launch.base / "code").exists():
        # Docker fills a new volume from the image, so code baked in there is not hidden.
        options.append(f"--mount=type=volume,target={DEFAULT_BASE}/code")
    if certificates := host_certificates():
        options.append(bind(certificates, CERTIFICATES, writable=False))
        options += [
            f"--env={name}={CERTIFICATES}"
            for name in CERTIFICATE_SETTINGS
            if name not in launch.environment
        ]
    options += [
        f"--env={name}={os.environ[name]}"
        for name in _HUB_SETTINGS
        if name in os.environ and name not in launch.environment
    ]
    if not launch.limits.gpus and NVIDIA_DEVICES not in launch.environment:
        options.append(WITHOUT_GPUS)
    options.append(f"--stop-signal={launch.stop_signal}")
    if launch.entrypoint:
        options.append(f"--entrypoint={launch.entrypoint}")
    if launch.streams:
        options += ["--interactive", f"--tty={launch.streams == 'terminal'}"]
    if launch.listens and not launch.isolated:
        options.append(f"--publish=127.0.0.1::{serving_port(launch)}")
    options += _limit_options(launch.limits)
    if launch.network:
        options.append(f"--network={launch.network}")
    if launch.network and launch.host_name:
        options.append(f"--network-alias={launch.host_name}")
    if launch.host_name:
        options.append(f"--hostname={launch.host_name}")
    return options


def _limit_options(limits: ResourceLimits) -> list[str]:
    options = []
    if limits.memory:
        options += [f"--memory={limits.memory}", f"--memory-swap={limits.memory}"]
    if limits.cpus:
        options.append(f"--cpus={limits.cpus}")
    if limits.gpus == (ALL_GPUS,):
        options.append("--gpus=all")
    elif limits.gpus:
        options.append(f'--gpus="device={",".join(limits.gpus)}"')
    return options


def serving_port(launch: Launch) -> str:
    return launch.environment.get("SAGEMAKER_BIND_TO_PORT") or "8080"


def environment_options(variables: Mapping[str, str]) -> tuple[list[str], str, dict[str, str]]:
    """The options, the client's standard input, and variables for the client to pass on.

    No value goes on the command line, which anyone can read. Values that do not fit on a line of
    an env file go through the client's environment. The rest do not, since variables such as
    DOCKER_HOST would affect the client itself.
    """
    awkward = {
        name: value
        for name, value in variables.items()
        if not value.isprintable() or len(value.encode()) > _LONGEST_FILE_LINE
    }
    if name := next(filter(_STEERS_THE_CLIENT.fullmatch, awkward), None):
        raise UserError(
            f"{name} must be one line of at most {_LONGEST_FILE_LINE:,} bytes, with no control "
            "characters. Change its value."
        )
    lines = "".join(f"{name}={value}\n" for name, value in variables.items() if name not in awkward)
    return ["--env-file=/dev/stdin", *(f"--env={name}" for name in awkward)], lines, awkward
