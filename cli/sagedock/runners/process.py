"""Runs an image's program from a local prefix, with no Docker engine and no isolation."""

import socket
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath

import psutil

from sagedock.building.matrix import Image
from sagedock.building.prefix import Prefix, ensure_prefix
from sagedock.runners.interface import Instance, Launch, Runner
from sagedock_contract.errors import UserError


class ProcessRunner(Runner):
    def __init__(self, image: str) -> None:
        ours = Image.named(image)
        if ours is None:
            raise UserError(
                f"The process runner can stand in only for sagedock's own images, not {image}. "
                "Use --runner docker."
            )
        self._job = ours.job
        self._prefix = ensure_prefix(ours.framework, ours.device)

    def start(self, launch: Launch) -> Instance:
        if launch.memory or launch.cpus:
            raise UserError("The process runner cannot limit memory or CPUs. Use --runner docker.")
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


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
