"""Runs an image's program from a local prefix, with no Docker engine and no isolation."""

import os
import socket
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path, PurePath

import psutil

from sagedock.containers.caches import with_caches
from sagedock.containers.child import ChildInstance
from sagedock.containers.keys import with_key
from sagedock.containers.resources import ALL_GPUS
from sagedock.containers.runner import FoundImage, Instance, Launch, Runner, RunnerOptions
from sagedock.containers.venv import create_venv
from sagedock.images.catalogue import Image
from sagedock.images.interpreter import borrow_prefix
from sagedock.images.prefix import Prefix, ensure_prefix
from sagedock.storage.leases import Lease, temporary_folder
from sagedock.storage.links import THIS_MACHINE, Mounts
from sagedock.wording import option
from sagedock_contract import cuda
from sagedock_contract.errors import UserError

_BASE_VARIABLE, _LEASE_VARIABLE = "SAGEMAKER_BASE_DIR", "SAGEDOCK_LEASE"


class ProcessRunner(Runner):
    lease_kinds = ("process",)
    missing_image_advice = "The process runner has only sagedock's own images."

    def __init__(self, image: str, options: RunnerOptions) -> None:
        super().__init__(image, options)
        ours = Image.named(image)
        if ours is None:
            raise _needs_docker(f"can stand in only for sagedock's own images, not {image}")
        # Before the prefix is made, which takes minutes.
        _require_possible(options)
        if options.python:
            self._prefix = borrow_prefix(options.python, ours)
        else:
            self._prefix = ensure_prefix(ours.framework, ours.device, ours.version)

    def start(self, launch: Launch) -> Instance:
        launch = with_key(self._options.added_to(launch))
        if launch.entrypoint:
            raise _needs_docker("has no /opt/ml, which a program that replaces the image's expects")
        _require_possible(launch)
        with ExitStack() as stack:
            launch = stack.enter_context(with_caches(launch, self.image, in_container=False))
            return _ProcessInstance(self._prefix, launch, stack)

    def base_as_seen(self, base: Path) -> PurePath:
        return base.resolve()

    def mounts_of(self, launch: Launch) -> Mounts:
        return THIS_MACHINE

    def private_network(self) -> AbstractContextManager[str]:
        raise _needs_docker("runs one host")

    @classmethod
    def find_image(cls, name: str) -> FoundImage | None:
        return FoundImage(ours, ours.labels) if (ours := Image.named(name)) else None

    @classmethod
    def provide(cls, image: Image) -> None:
        ensure_prefix(image.framework, image.device, image.version)

    @classmethod
    def is_running(cls, lease: Lease) -> bool:
        return bool(_inheriting(_LEASE_VARIABLE, lease.name))

    @classmethod
    def end(cls, lease: Lease, grace_seconds: int) -> None:
        """Stop the program's processes. Only their parent could have learnt an exit code."""
        family = {process.pid: process for process in _inheriting(_LEASE_VARIABLE, lease.name)}
        firsts = {each for each in family.values() if each.info["ppid"] not in family}
        for process in firsts:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        deadline = time.monotonic() + grace_seconds
        while left := _inheriting(_LEASE_VARIABLE, lease.name):
            for process in left if time.monotonic() > deadline or firsts.isdisjoint(left) else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.1)
        lease.release()

    @classmethod
    def users_of(cls, base: str) -> list[str]:
        return [f"process {each.pid}" for each in _inheriting(_BASE_VARIABLE, base)]


class _ProcessInstance(ChildInstance):
    def __init__(self, prefix: Prefix, launch: Launch, stack: ExitStack) -> None:
        launch.base.mkdir(parents=True, exist_ok=True)
        for mount in launch.mounts:
            link = launch.base / mount.target
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(mount.source.absolute())
        # Not below the base, whose path may be too long for a Unix socket.
        scratch = stack.enter_context(temporary_folder())
        programs = create_venv(stack.enter_context(temporary_folder()), prefix)
        lease = Lease.take("process", base=launch.base.absolute())
        # What the program leaves running ends with it, as in a container.
        stack.callback(ProcessRunner.end, lease, 0)
        environment = {
            **prefix.environment,
            "PATH": f"{programs}{os.pathsep}{prefix.environment['PATH']}",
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


def _inheriting(name: str, value: str) -> list[psutil.Process]:
    """Find a program's processes by a variable, which each of them inherits."""
    found = psutil.process_iter(["environ", "ppid"])
    return [each for each in found if (each.info["environ"] or {}).get(name) == value]


def _needs_docker(shortcoming: str) -> UserError:
    return UserError(f"The process runner {shortcoming}. Use {option('runner', 'docker')}.")


def _require_possible(launch: Launch | RunnerOptions) -> None:
    limits = launch.limits
    if limits.memory or limits.cpus:
        raise _needs_docker("cannot limit memory or CPUs")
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
    """Show a program these GPUs, counted within any CUDA_VISIBLE_DEVICES of a scheduler's."""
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
