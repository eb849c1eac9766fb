"""Removes a leased container or network: when its work ends, or after its command has died."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sagedock.events import say
from sagedock.images.engine import bind, chosen_engine, remove_leased, run_docker
from sagedock.storage.leases import Lease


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


def remove(lease: Lease) -> bool:
    """Remove it, and give its files to this user. If that fails, the lease stays for later."""
    if not remove_leased(lease):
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
    run = ["run", "--rm", "--network=none", "--user=0", "--entrypoint=chown"]
    run += [f"--platform={lease.facts['platform']}", f"--label={lease.label}"]
    run.append(bind(folder, "/reclaimed", writable=True))
    arguments = ["-hR", *options, f"{os.getuid()}:{os.getgid()}", "/reclaimed"]
    done = run_docker(*run, "--", lease.facts["image"], *arguments, holding=lease)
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
