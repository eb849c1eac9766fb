"""The `docker` program, which already knows the user's contexts, sockets and plug-ins."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from sagedock.events import say
from sagedock.storage.leases import Lease
from sagedock.wording import option
from sagedock_contract.errors import UserError

NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# Where nvidia is the default runtime, a GPU image's own setting brings every GPU and the driver.
WITHOUT_GPUS = f"--env={NVIDIA_DEVICES}=void"
_GONE = re.compile(r"no such (container|network)|network \S+ not found", re.IGNORECASE)


def run_docker(
    *arguments: str | Path,
    holding: Lease | None = None,
    given: str = "",
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `docker`. A call that makes something holds its lease, since it outlives our death."""
    # In a session of its own, so that Ctrl-C reaches us alone and we can still clean up.
    return subprocess.run(
        ["docker", *arguments],
        input=given,
        env={**os.environ, **(variables or {})},
        capture_output=True,
        text=True,
        start_new_session=True,
        pass_fds=holding.descriptors if holding else (),
    )


def docker(*arguments: str | Path, **settings: Any) -> str:
    """Standard output of a command that must succeed."""
    done = run_docker(*arguments, **settings)
    if done.returncode:
        raise UserError(f"docker {arguments[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def chosen_engine() -> str:
    """Names the engine, for the lease of each thing that is made in it."""
    return os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT") or "the default engine"


def remove_leased(lease: Lease) -> bool:
    """Remove a container or a network. If that fails, abandon its lease and return False."""
    verb = ["network", "rm"] if lease.kind == "network" else ["rm", "--force", "--volumes"]
    done = run_docker(*verb, lease.name)
    complaint = " ".join(done.stderr.split())
    if done.returncode and not _GONE.search(complaint):
        say(f"Cannot remove the {lease.kind} {lease.name}: {complaint}")
        lease.abandon()
        return False
    return True


def engine_problem() -> str | None:
    """Why Docker cannot be used, if it cannot."""
    try:
        done = run_docker("version")
    except FileNotFoundError:
        return "Docker is not installed"
    if "permission denied" in done.stderr.lower():
        return "This user may not use the Docker engine"
    return "No Docker engine answers" if done.returncode else None


def require_engine() -> None:
    if problem := engine_problem():
        raise UserError(
            f"{problem}. Set Docker up, or work without it: {option('runner', 'process')}"
        )


def inspect_image(name: str) -> dict[str, Any] | None:
    """What the engine knows of an image. None if there is no such image, or no engine."""
    try:
        done = run_docker("image", "inspect", "--", name)
    except FileNotFoundError:
        return None
    return None if done.returncode else dict(json.loads(done.stdout)[0])


def variables_of(inspected: dict[str, Any]) -> dict[str, str]:
    entries = (inspected.get("Config") or {}).get("Env") or []
    return dict(entry.partition("=")[::2] for entry in entries)


def platform_of(image: dict[str, Any]) -> str:
    return f"{image.get('Os')}/{image.get('Architecture')}"


def has_image(name: str) -> bool:
    return run_docker("image", "inspect", "--format={{.Id}}", "--", name).returncode == 0


def bind(source: Path, target: str | PurePath, writable: bool) -> str:
    """The option for a bind mount: a CSV row, quoted so that a path may hold commas."""
    fields = ["type=bind", f"source={source.resolve()}", f"target={target}"]
    fields += [] if writable else ["readonly"]
    return "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)
