"""Runs an image as SageMaker does: in a container, as the image's own user."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from sagedock.containers.resources import ALL_GPUS, ResourceLimits
from sagedock.containers.runner import Instance, Launch, Runner
from sagedock.events import say
from sagedock.images.catalogue import Image
from sagedock.images.certificates import CERTIFICATE_SETTINGS, host_certificates
from sagedock.images.engine import (
    NVIDIA_DEVICES,
    WITHOUT_GPUS,
    docker,
    inspect_image,
    platform_of,
    require_engine,
    run_docker,
)
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE

CERTIFICATES = "/etc/sagedock-host-certificates.pem"
# Only a ceiling. Docker's own 64 MB is too little for a DataLoader's workers.
SHARED_MEMORY = "8g"
_ABOUT_GPUS = re.compile(r"gpu|nvidia|cdi", re.IGNORECASE)


class DockerRunner(Runner):
    def __init__(self, image: str) -> None:
        require_engine()
        if not (found := inspect_image(image)):
            raise UserError(f"There is no image {image} here. Get it with: {_source_of(image)}")
        self.image, self._platform = image, platform_of(found)

    def start(self, launch: Launch) -> Instance:
        return _Container(self.image, self._platform, launch)

    def base_as_seen(self, base: Path) -> PurePath:
        return DEFAULT_BASE

    @contextmanager
    def private_network(self) -> Iterator[str]:
        name = _unique_name()
        docker("network", "create", name)
        try:
            yield name
        finally:
            run_docker("network", "rm", name)


class _Container(Instance):
    def __init__(self, image: str, platform: str, launch: Launch) -> None:
        # Named, so that an Arm host emulates it whatever DOCKER_DEFAULT_PLATFORM says.
        self._platform = f"--platform={platform}"
        self._image, self._launch, self._name = image, launch, _unique_name()
        _make_mount_points(launch)
        try:
            with _environment_options(launch) as environment:
                options = [f"--name={self._name}", self._platform, *_options(launch), *environment]
                docker("create", *options, "--", image, *launch.command)
            super().__init__(["docker", "start", "--attach", self._name], os.environ, launch.base)
            self._await_start()
        except BaseException:
            run_docker("rm", "--force", "--volumes", self._name)
            raise

    def _await_start(self) -> None:
        """Until then it has no port, and a signal would be lost."""
        while self.wait(0.05) is None:
            if docker("inspect", "--format={{.State.Status}}", self._name) != "created":
                break
        if self._launch.limits.gpus:
            self._require_gpus()
        if self._launch.listens:
            ports = run_docker("port", self._name, _serving_port(self._launch)).stdout
            published = re.search(r":(\d+)", ports)
            self.port = int(published[1]) if published else None

    def _require_gpus(self) -> None:
        """The engine looks for them only when a container starts."""
        error = docker("inspect", "--format={{.State.Error}}", self._name)
        if _ABOUT_GPUS.search(error):
            raise UserError(
                f"Docker cannot provide the GPUs: {' '.join(error.split()).rstrip('.')}. "
                "Install NVIDIA's driver and Container Toolkit, and choose GPUs that "
                "`nvidia-smi -L` lists, or leave out --gpus."
            )

    def terminate(self) -> None:
        run_docker("kill", "--signal=TERM", self._name)

    def kill(self) -> None:
        run_docker("kill", self._name)

    def close(self) -> None:
        run_docker("rm", "--force", "--volumes", self._name)
        self.wait()
        self._reclaim(self._launch.base)
        for mount in self._launch.mounts:
            if mount.writable and os.getuid() != 0:
                # The user's own folder may hold other people's files, which must stay theirs.
                self._reclaim(mount.source, "--from=0")

    def _reclaim(self, folder: Path, *options: str) -> None:
        """Give the caller what the container wrote as another user."""
        if not _holds_foreign_files(folder):
            return
        done = run_docker(
            *("run", "--rm", "--network=none", "--user=0", "--entrypoint=chown", self._platform),
            *(_bind(folder, "/reclaimed", writable=True), "--", self._image),
            *("-hR", *options, f"{os.getuid()}:{os.getgid()}", "/reclaimed"),
        )
        if done.returncode:
            say(f"Some files in {folder} still belong to the container's user: {done.stderr}")


def _options(launch: Launch) -> list[str]:
    options = ["--pull=never", "--log-driver=none", f"--shm-size={SHARED_MEMORY}"]
    options.append(_bind(launch.base, str(DEFAULT_BASE), writable=True))
    options += [_bind(m.source, f"{DEFAULT_BASE}/{m.target}", m.writable) for m in launch.mounts]
    has_code = any(mount.target == "code" for mount in launch.mounts)
    if not has_code and not (launch.base / "code").exists():
        # Docker fills a new volume from the image, so code baked in there is not hidden.
        options.append(f"--mount=type=volume,target={DEFAULT_BASE}/code")
    if certificates := host_certificates():
        options.append(_bind(certificates, CERTIFICATES, writable=False))
        options += [
            f"--env={name}={CERTIFICATES}"
            for name in CERTIFICATE_SETTINGS
            if name not in launch.environment
        ]
    if not launch.limits.gpus and NVIDIA_DEVICES not in launch.environment:
        options.append(WITHOUT_GPUS)
    if launch.listens:
        options.append(f"--publish=127.0.0.1::{_serving_port(launch)}")
    options += _limit_options(launch.limits)
    if launch.network:
        options += [f"--network={launch.network}", f"--network-alias={launch.host_name}"]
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


def _source_of(image: str) -> str:
    ours = Image.named(image)
    if ours is None:
        if baked := re.fullmatch(r"sagedock/([\w-]+)-(?:training|inference):(.+)", image):
            return f"sagedock build {baked[1]} --requirements FILE --tag {baked[2]}"
        return f"docker pull {image}"
    device = "" if ours.device == "cpu" else f" --device {ours.device}"
    return f"sagedock build {ours.framework}{device}"


def _serving_port(launch: Launch) -> str:
    return launch.environment.get("SAGEMAKER_BIND_TO_PORT") or "8080"


@contextmanager
def _environment_options(launch: Launch) -> Iterator[list[str]]:
    """By file, since anyone can read a command line. A file cannot hold line breaks, though."""
    settings = [f"{name}={value}" for name, value in launch.environment.items()]
    with tempfile.NamedTemporaryFile("w", prefix="sagedock-") as file:
        file.writelines(f"{setting}\n" for setting in settings if setting.isprintable())
        file.flush()
        yield [
            f"--env-file={file.name}",
            *(f"--env={setting}" for setting in settings if not setting.isprintable()),
        ]


def _bind(source: Path, target: str, writable: bool) -> str:
    """The option is a CSV row, so quoting lets a path hold commas and colons."""
    fields = ["type=bind", f"source={source.resolve()}", f"target={target}"]
    fields += [] if writable else ["readonly"]
    return "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)


def _make_mount_points(launch: Launch) -> None:
    """Docker would make them as root."""
    launch.base.mkdir(parents=True, exist_ok=True)
    for mount in launch.mounts:
        point = launch.base / mount.target
        point.parent.mkdir(parents=True, exist_ok=True)
        if mount.source.is_dir():
            point.mkdir(exist_ok=True)
        else:
            point.touch()


def _holds_foreign_files(folder: Path) -> bool:
    return any(
        os.lstat(os.path.join(parent, name)).st_uid != os.getuid()
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )


def _unique_name() -> str:
    return f"sagedock-{uuid.uuid4().hex[:12]}"
