"""The `docker` program, which already knows the user's contexts, sockets and plug-ins."""

import json
import subprocess
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError

NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# Where nvidia is the default runtime, a GPU image's own setting brings every GPU and the driver.
WITHOUT_GPUS = f"--env={NVIDIA_DEVICES}=void"


def run_docker(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    # In a session of its own, so that Ctrl-C reaches us alone and we can still clean up.
    return subprocess.run(
        ["docker", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )


def docker(*arguments: str | Path) -> str:
    """Standard output of a command that must succeed."""
    done = run_docker(*arguments)
    if done.returncode:
        raise UserError(f"docker {arguments[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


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
        raise UserError(f"{problem}. Set Docker up, or work without it: --runner process")


def inspect_image(name: str) -> dict[str, Any] | None:
    """None if there is no such image, or no engine."""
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
