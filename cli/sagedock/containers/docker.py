"""Runs an image as SageMaker does: in a container, as the image's own user."""

import ipaddress
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath

from sagedock.containers.caches import with_caches
from sagedock.containers.child import ChildInstance
from sagedock.containers.docker_leases import leased, remove
from sagedock.containers.docker_options import create_options, environment_options, serving_port
from sagedock.containers.keys import with_key
from sagedock.containers.runner import FoundImage, Instance, Launch, Runner, RunnerOptions
from sagedock.images.catalogue import Image
from sagedock.images.engine import (
    chosen_engine,
    docker,
    engine_problem,
    inspect_image,
    platform_of,
    require_engine,
    run_docker,
)
from sagedock.storage.leases import Lease, leases_folder
from sagedock.storage.links import Mounts
from sagedock.wording import command, option
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE

_ABOUT_GPUS = re.compile(r"gpu|nvidia|cdi", re.IGNORECASE)


class DockerRunner(Runner):
    lease_kinds = ("container", "network")
    can_limit = True
    inherits_variables = follows_links = False
    missing_image_advice = "Build or pull it with Docker."

    def __init__(self, image: str, options: RunnerOptions) -> None:
        super().__init__(image, options)
        require_engine()
        if not (found := inspect_image(image)):
            raise UserError(f"There is no image {image} here. Get it with: {_source_of(image)}")
        self.image_id, self._platform = str(found["Id"]), platform_of(found)
        self._takes_key = Image.labelled(found) is not None
        self._user = ((found.get("Config") or {}).get("User") or "root").partition(":")[0]

    def start(self, launch: Launch) -> Instance:
        launch = self._options.added_to(launch)
        if self._takes_key:
            launch = with_key(launch)
        _make_mount_points(launch)
        self.make_writable(launch.base)
        with ExitStack() as stack:
            launch = stack.enter_context(with_caches(launch, self.image, in_container=True))
            if launch.isolated and not launch.network:
                launch = replace(launch, network=stack.enter_context(self.private_network()))
            return _DockerInstance(self.image, self._platform, launch, stack)

    def make_writable(self, folder: Path) -> None:
        if self._user not in ("root", "0"):
            for each, _, _ in os.walk(folder):
                with suppress(PermissionError):  # one that it made itself, before a restart
                    os.chmod(each, 0o777)

    def base_as_seen(self, base: Path) -> PurePath:
        return DEFAULT_BASE

    def mounts_of(self, launch: Launch) -> Mounts:
        launch = self._options.added_to(launch)
        found = {DEFAULT_BASE / each.target: each.source for each in launch.mounts}
        found |= {Path(each.target): each.source for each in launch.volumes}
        found[DEFAULT_BASE] = launch.base
        return {str(seen): os.path.realpath(source) for seen, source in found.items()}

    @contextmanager
    def private_network(self) -> Iterator[str]:
        with leased("network") as lease:
            options = [f"--internal={self._options.isolated}", f"--label={lease.label}"]
            docker("network", "create", *options, lease.name, holding=lease)
            yield lease.name

    @classmethod
    def problem(cls) -> str | None:
        return engine_problem()

    @classmethod
    def find_image(cls, name: str) -> FoundImage | None:
        if found := inspect_image(name):
            labels = (found.get("Config") or {}).get("Labels") or {}
            return FoundImage(Image.labelled(found), labels)
        require_engine()
        return None

    @classmethod
    def provide(cls, image: Image) -> None:
        from sagedock.images.building.images import ensure_image  # most runs build nothing

        ensure_image(image)

    @classmethod
    def volume_as_seen(cls, folder: Path, wanted: PurePath) -> PurePath:
        return wanted

    @classmethod
    def url_as_seen(cls, url: str, listen_on: Callable[[str], str]) -> str:
        try:
            [config, *_] = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"]
            gateway = config.get("Gateway") or next(ipaddress.ip_network(config["Subnet"]).hosts())
            return listen_on(str(gateway))
        except (UserError, LookupError, TypeError):
            # The engine is in a virtual machine, and Docker Desktop relays this name to loopback.
            return url.replace("127.0.0.1", "host.docker.internal")

    @classmethod
    def require_within_reach(cls, abandoned: Sequence[Lease]) -> None:
        if others := {each.facts["engine"] for each in abandoned} - {chosen_engine()}:
            raise UserError(
                f"Containers were left on {min(others)}. Point Docker there, and try again. "
                f"If that engine has gone, delete their leases in {leases_folder()}."
            )
        if problem := engine_problem():
            raise UserError(f"{problem}, so what was left in it cannot be removed. Start it.")

    @classmethod
    def is_running(cls, lease: Lease) -> bool:
        return run_docker("inspect", "--format={{.State.Running}}", lease.name).stdout == "true\n"

    @classmethod
    def end(cls, lease: Lease, grace_seconds: int) -> int | None:
        if lease.kind == "network":
            remove(lease)
            return None
        run_docker("stop", "-t", str(grace_seconds), lease.name)
        found = run_docker("inspect", "--format={{.State.Status}} {{.State.ExitCode}}", lease.name)
        if not remove(lease):
            raise UserError(f"The container {lease.name} is still there. Remove it with Docker.")
        status, _, code = found.stdout.partition(" ")
        return int(code) if status == "exited" else None

    @classmethod
    def users_of(cls, base: str) -> list[str]:
        if engine_problem():
            return []
        names = docker("ps", "--format={{.Names}}", f"--filter=volume={base}").split()
        return [f"container {name}" for name in names]


class _DockerInstance(ChildInstance):
    def __init__(self, image: str, platform: str, launch: Launch, stack: ExitStack) -> None:
        written = [each.source.absolute() for each in launch.mounts if each.writable]
        written += [each.source for each in launch.volumes if each.writable]
        # Root's files in these become the caller's, which must not happen to /tmp or /data.
        written = [folder for folder in written if folder.stat().st_uid == os.getuid()]
        facts = {"image": image, "platform": platform, "base": launch.base.absolute()}
        lease = stack.enter_context(leased("container", **facts, shared=written))
        self._name, self._stop_signal = lease.name, launch.stop_signal
        environment, lines, passed_on = environment_options(launch.environment)
        # The platform is named, so that an Arm host emulates it whatever its default is.
        create = ["create", f"--name={lease.name}", f"--label={lease.label}"]
        create += [f"--platform={platform}", *create_options(launch), *environment]
        docker(
            *create, "--", image, *launch.command, holding=lease, given=lines, variables=passed_on
        )
        attach = ["--attach", f"--interactive={bool(launch.streams)}"]
        super().__init__(["docker", "start", *attach, self._name], os.environ, launch, stack)
        try:
            self._await_start(launch)
        except BaseException:
            with self.stdout, self.stderr:
                self.close()
            raise

    def _await_start(self, launch: Launch) -> None:
        """Wait for the container to start. Until then it has no port, and would lose a signal."""
        while self.wait(0.05) is None:
            if self._inspect("{{.State.Status}}") != "created":
                break
        # The engine looks for GPUs only when a container starts.
        if launch.limits.gpus and _ABOUT_GPUS.search(error := self._inspect("{{.State.Error}}")):
            raise UserError(
                f"Docker cannot provide the GPUs: {' '.join(error.split()).rstrip('.')}. "
                "Install NVIDIA's driver and Container Toolkit, and choose GPUs that "
                f"`nvidia-smi -L` lists, or leave out {option('gpus')}."
            )
        if launch.listens and launch.isolated:
            # An internal network publishes no port, but the engine's own machine is on it.
            self.address = self._inspect("{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
            self.port = int(serving_port(launch)) if self.address else None
        elif launch.listens:
            ports = run_docker("port", self._name, serving_port(launch)).stdout
            published = re.search(r":(\d+)", ports)
            self.port = int(published[1]) if published else None

    def _inspect(self, template: str) -> str:
        return docker("inspect", f"--format={template}", self._name)

    def terminate(self) -> None:
        run_docker("kill", f"--signal={self._stop_signal}", self._name)

    def kill(self) -> None:
        run_docker("kill", self._name)


def _source_of(image: str) -> str:
    if ours := Image.named(image):
        return ours.build_command
    if baked := re.fullmatch(r"sagedock/([\w-]+)-(?:training|inference):(.+)", image):
        return command("build", baked[1], requirements="FILE", tag=baked[2])
    return f"docker pull {image}"


def _make_mount_points(launch: Launch) -> None:
    """Make the mounts' targets, which Docker would make as root."""
    launch.base.mkdir(parents=True, exist_ok=True)
    for mount in launch.mounts:
        point = launch.base / mount.target
        point.parent.mkdir(parents=True, exist_ok=True)
        if mount.source.is_dir():
            point.mkdir(exist_ok=True)
        else:
            point.touch()
