"""Runs an image's program from a local prefix, with no Docker engine and no isolation."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path, PurePath

import psutil

from sagedock.containers.caches import with_caches
from sagedock.containers.keys import with_key
from sagedock.containers.resources import ALL_GPUS
from sagedock.containers.runner import Instance, Launch, Runner
from sagedock.images.catalogue import Image
from sagedock.images.prefix import Prefix, ensure_prefix
from sagedock.spelling import option
from sagedock.storage.leases import Lease, temporary_folder
from sagedock.storage.links import THIS_MACHINE, Mounts
from sagedock_contract import cuda
from sagedock_contract.errors import UserError

_BASE_VARIABLE, _LEASE_VARIABLE = "SAGEMAKER_BASE_DIR", "SAGEDOCK_LEASE"


class ProcessRunner(Runner):
    def __init__(self, image: str, complete: Callable[[Launch], Launch]) -> None:
        super().__init__(image, complete)
        ours = Image.named(image)
        if ours is None:
            raise _needs_docker(f"can stand in only for sagedock's own images, not {image}")
        # Before the prefix is made, which takes minutes.
        _require_possible(complete(Launch([], Path())))
        self._job = ours.job
        self._prefix = ensure_prefix(ours.framework, ours.device)

    def start(self, launch: Launch) -> Instance:
        launch = with_key(self._complete(launch))
        _require_possible(launch)
        with ExitStack() as stack:
            launch = stack.enter_context(with_caches(launch, self.image, in_container=False))
            return _Process(self._prefix, self._job, launch, stack)

    def base_as_seen(self, base: Path) -> PurePath:
        return base.resolve()

    def mounts_of(self, launch: Launch) -> Mounts:
        return THIS_MACHINE

    def private_network(self) -> AbstractContextManager[str]:
        raise _needs_docker("runs one host")


class _Process(Instance):
    def __init__(self, prefix: Prefix, job: str, launch: Launch, stack: ExitStack) -> None:
        launch.base.mkdir(parents=True, exist_ok=True)
        for mount in launch.mounts:
            link = launch.base / mount.target
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(mount.source.absolute())
        # Not below the base, whose path may be too long for a Unix socket.
        scratch = stack.enter_context(temporary_folder())
        lease = Lease.take("process", base=launch.base.absolute())
        stack.callback(lease.release)
        environment = {
            **prefix.environment_for(job),
            # Jobs here share one network, where the usual fixed port would collide.
            "MASTER_PORT": str(_free_port()),
            **_gpu_variables(launch.limits.gpus),
            **launch.environment,
            _BASE_VARIABLE: str(launch.base.resolve()),
            "TMPDIR": str(scratch),
            _LEASE_VARIABLE: lease.name,
            # Mounts are only links here, so nothing else keeps bytecode out of the user's folders.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        # An empty one overrides ours, but botocore would take it for a value.
        environment = {k: v for k, v in environment.items() if v or not k.startswith("AWS_")}
        if launch.listens:
            self.port = _free_port()
            environment["SAGEMAKER_BIND_TO_PORT"] = str(self.port)
            environment["SAGEDOCK_BIND_ADDRESS"] = "127.0.0.1"
        super().__init__(launch.command, environment, launch, stack)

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
        super().close()


def processes_of(lease: Lease) -> list[psutil.Process]:
    """Each of a program's processes inherits the lease's name."""
    return _inheriting(_LEASE_VARIABLE, lease.name)


def processes_using(base: str) -> list[str]:
    return [f"process {each.pid}" for each in _inheriting(_BASE_VARIABLE, base)]


def _inheriting(name: str, value: str) -> list[psutil.Process]:
    found = psutil.process_iter(["environ", "ppid"])
    return [each for each in found if (each.info["environ"] or {}).get(name) == value]


def stop_abandoned(lease: Lease, grace_seconds: float) -> None:
    family = {process.pid: process for process in processes_of(lease)}
    for process in family.values():
        if process.info["ppid"] not in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
    deadline = time.monotonic() + grace_seconds
    while left := processes_of(lease):
        for process in left if time.monotonic() > deadline else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.1)
    lease.release()


def _needs_docker(shortcoming: str) -> UserError:
    return UserError(f"The process runner {shortcoming}. Use {option('runner', 'docker')}.")


def _require_possible(launch: Launch) -> None:
    limits = launch.limits
    if limits.memory or limits.cpus:
        raise _needs_docker("cannot limit memory or CPUs")
    if launch.entrypoint:
        raise _needs_docker("has no /opt/ml, which a program that replaces the image's expects")
    if launch.isolated:
        raise _needs_docker("cannot cut off the network")
    if any(each.source.resolve() != Path(each.target).resolve() for each in launch.volumes):
        raise _needs_docker("cannot show a folder under another path")
    if not limits.gpus:
        return
    found = cuda.driver().gpus
    if not found:
        raise UserError(
            "CUDA finds no GPU on this machine. "
            f"Install NVIDIA's driver, or leave out {option('gpus')}."
        )
    if any(device.isdecimal() and int(device) >= found for device in limits.gpus):
        raise UserError(
            f"{option('gpus')} asks for a GPU that is not here: CUDA finds {found}, "
            "numbered from 0. Choose among those."
        )


def _gpu_variables(devices: tuple[str, ...]) -> dict[str, str]:
    """Indexes are relative to any CUDA_VISIBLE_DEVICES that a cluster's scheduler has set."""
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
