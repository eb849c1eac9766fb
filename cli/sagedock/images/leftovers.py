"""Removes a leased container or network: when its work ends, or after its command has died."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sagedock.events import say
from sagedock.images.engine import bind, run_docker
from sagedock.storage.leases import Lease

_GONE = re.compile(r"no such (container|network)|network \S+ not found", re.IGNORECASE)


def chosen_engine() -> str:
    return os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT") or "the default engine"


@contextmanager
def leased(kind: str, **facts: Any) -> Iterator[Lease]:
    """Give the lease's name and label to a new container or network, and leaving removes it.

    A container that writes files names its `image`, `platform`, `base` and `shared` folders.
    """
    lease = Lease.take(kind, engine=chosen_engine(), **facts)
    try:
        yield lease
    finally:
        remove(lease)


def is_running(lease: Lease) -> bool:
    return run_docker("inspect", "--format={{.State.Running}}", lease.name).stdout == "true\n"


def stop(lease: Lease, grace_seconds: int) -> int | None:
    """Stop a container gracefully. Returns its exit code, if it ever ran."""
    run_docker("stop", "-t", str(grace_seconds), lease.name)
    found = run_docker("inspect", "--format={{.State.Status}} {{.State.ExitCode}}", lease.name)
    status, _, code = found.stdout.partition(" ")
    return int(code) if status == "exited" else None


def remove(lease: Lease) -> bool:
    """Whether it has gone. If not, the lease stays for a later try."""
    verb = ["network", "rm"] if lease.kind == "network" else ["rm", "--force", "--volumes"]
    done = run_docker(*verb, lease.name)
    complaint = " ".join(done.stderr.split())
    if done.returncode and not _GONE.search(complaint):
        say(f"Cannot remove the {lease.kind} {lease.name}: {complaint}")
        lease.abandon()
        return False
    if "base" in lease.facts:
        _reclaim(lease, Path(lease.facts["base"]))
        for folder in lease.facts["shared"] if os.getuid() else ():
            # The user's own folder may hold other people's files, which must stay theirs.
            _reclaim(lease, Path(folder), "--from=0")
    lease.release()
    return True


def _reclaim(lease: Lease, folder: Path, *options: str) -> None:
    """Give the caller what the container wrote as another user."""
    if not _holds_foreign_files(folder):
        return
    done = run_docker(
        *("run", "--rm", "--network=none", "--user=0", "--entrypoint=chown"),
        *(f"--platform={lease.facts['platform']}", f"--label={lease.label}"),
        *(bind(folder, "/reclaimed", writable=True), "--", lease.facts["image"]),
        *("-hR", *options, f"{os.getuid()}:{os.getgid()}", "/reclaimed"),
        holding=lease,
    )
    if done.returncode:
        say(f"Some files in {folder} still belong to the container's user: {done.stderr}")


def _holds_foreign_files(folder: Path) -> bool:
    try:
        return any(
            os.lstat(os.path.join(parent, name)).st_uid != os.getuid()
            for parent, folders, files in os.walk(folder)
            for name in (*folders, *files)
        )
    except OSError:  # a folder that we may list but not enter, or that another run is changing
        return True
