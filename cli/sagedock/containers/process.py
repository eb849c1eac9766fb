"""Runs an image's program from a local prefix, with no Docker engine and no isolation."""

import os
import socket
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath

import psutil

from sagedock.containers.resources import ALL_GPUS, ResourceLimits
from sagedock.containers.runner import Instance, Launch, Runner
from sagedock.images.catalogue import Image
from sagedock.images.prefix import Prefix, ensure_prefix
from sagedock_contract import gpus
from sagedock_contract.errors import UserError


class ProcessRunner(Runner):
    def __init__(self, image: str, limits: ResourceLimits) -> None:
        ours = Image.named(image)
        if ours is None:
            raise UserError(
                f"The process runner can stand in only for sagedock's own images, not {image}. "
                "Use --runner docker."
            )
        # Before the prefix is made, which takes minutes.
        _require_possible(limits)
        self._job = ours.job
        self._prefix = ensure_prefix(ours.framework, ours.device)

    def start(self, launch: Launch) -> Instance:
        _require_possible(launch.limits)
        return _Process(self._prefix, self._job, launch)

    def base_as_seen(self, base: Path) -> PurePath:
        return base.absolute()

    def private_network(self) -> AbstractContextManager[str]:
        raise UserError("The process runner runs one host. For more, use --runner docker.")


class _Process(Instance):
    def __init__(self, prefix: Prefix, job: str, launch: Launch) -> None:
        launch.base.mkdir(parents=True, exist_ok=True)
        for mount in launch.mounts:
            link = launch.base / mount.target
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(mount.source.absolute())
        # Not below the base, whose path may be too long for a Unix socket.
        self._scratch = tempfile.TemporaryDirectory(prefix="sagedock-", ignore_cleanup_errors=True)
        environment = {
            **prefix.environment_for(job),
            # Jobs here share one network, where the usual fixed port would collide.
            "MASTER_PORT": str(_free_port()),
            **_showing_only(launch.limits.gpus),
            **launch.environment,
            "SAGEMAKER_BASE_DIR": str(launch.base.absolute()),
            "TMPDIR": self._scratch.name,
            # Mounts are only links here, so nothing else keeps bytecode out of the user's folders.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if launch.listens:
            self.port = _free_port()
            environment["SAGEMAKER_BIND_TO_PORT"] = str(self.port)
            environment["SAGEDOCK_BIND_ADDRESS"] = "127.0.0.1"
        super().__init__(launch.command, environment, launch.base)

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        if self._process.poll() is not None:
            return
        with suppress(psutil.NoSuchProcess):
            program = psutil.Process(self._process.pid)
            for process in (program, *program.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def close(self) -> None:
        self.kill()
        self.wait()
        self._scratch.cleanup()


def _require_possible(limits: ResourceLimits) -> None:
    if limits.memory or limits.cpus:
        raise UserError("The process runner cannot limit memory or CPUs. Use --runner docker.")
    if not limits.gpus:
        return
    found = gpus.present()
    if not found:
        raise UserError(
            "CUDA finds no GPU on this machine. Install NVIDIA's driver, or leave out --gpus."
        )
    if any(device.isdecimal() and int(device) >= found for device in limits.gpus):
        raise UserError(
            f"--gpus asks for a GPU that is not here: CUDA finds {found}, numbered from 0. "
            "Choose among those."
        )


def _showing_only(devices: tuple[str, ...]) -> dict[str, str]:
    """Indexes count within the GPUs that we were given ourselves, as by a cluster's scheduler."""
    if devices == (ALL_GPUS,):
        return {}
    if given := os.environ.get("CUDA_VISIBLE_DEVICES"):
        ours = given.split(",")
        devices = tuple(ours[int(device)] if device.isdecimal() else device for device in devices)
        return {"CUDA_VISIBLE_DEVICES": ",".join(devices)}
    # The order of nvidia-smi, and so of Docker's indexes.
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
