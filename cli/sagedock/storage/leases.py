"""Records of what a process must remove or finish, which survive if it is killed.

A lease is a file that its holder keeps locked, so one that can be locked has been abandoned.
"""

import fcntl
import json
import os
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sagedock.events import say
from sagedock_contract.files import draft_in

FORMAT = 1
LABEL = "sagedock.lease"
"""On each container and network, with the lease's name as its value."""
owner = ContextVar[str | None]("owner", default=None)
"""A service's home. Its leases name it, so that a restart can take over those alone."""


def leases_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "sagedock/leases")


def unique_name() -> str:
    return f"sagedock-{uuid.uuid4().hex[:12]}"


@dataclass
class Lease:
    """A record of one thing, taken before it is made and released once it has gone."""

    path: Path
    kind: str
    facts: dict[str, Any]
    file: IO[str] | None = None

    @classmethod
    def take(cls, kind: str, name: str | None = None, **facts: Any) -> "Lease":
        facts |= {"owner": owner.get()} if owner.get() else {}
        lease = cls(leases_folder() / f"{name or unique_name()}.json", kind, facts)
        draft = draft_in(lease.path.parent)
        try:
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with ExitStack() as stack:
                stack.callback(draft.unlink, missing_ok=True)
                file = stack.enter_context(draft.open("w"))
                fcntl.flock(file, fcntl.LOCK_EX)
                json.dump({"format": FORMAT, "kind": kind, "facts": facts}, file, default=str)
                file.flush()
                draft.rename(lease.path)
                stack.pop_all()
                lease.file = file
        except OSError as error:
            say(
                f"Cannot write in {draft.parent} ({error.strerror}), so a killed run "
                f"would leave its {kind} behind. Set XDG_STATE_HOME to a writable folder."
            )
        return lease

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def label(self) -> str:
        return f"{LABEL}={self.name}"

    @property
    def descriptors(self) -> list[int]:
        """The file descriptors with which a child holds the lease too, until it ends."""
        return [self.file.fileno()] if self.file else []

    def release(self) -> None:
        if self.file:
            self.path.unlink(missing_ok=True)
        self.abandon()

    def abandon(self) -> None:
        """Leave the thing to a later clean-up."""
        if self.file:
            self.file.close()
        self.file = None


@contextmanager
def abandoned(*, wait: bool = True) -> Iterator[list[Lease]]:
    """Take over the leases that nobody holds. One caller at a time does, so it gets them all.

    Under an owner, that is all of that owner's.
    """
    with ExitStack() as stack:
        found = []
        with suppress(FileNotFoundError, BlockingIOError):
            turn = os.open(leases_folder(), os.O_RDONLY)
            stack.callback(os.close, turn)
            fcntl.flock(turn, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            for path in sorted(leases_folder().glob("*.json")):
                if lease := _take_over(path):
                    stack.callback(lease.abandon)
                    if owner.get() in (None, lease.facts.get("owner")):
                        found.append(lease)
        yield found


def tally(found: list[Lease]) -> str:
    return ", ".join(
        f"{count} {kind}" + ("" if count == 1 else "es" if kind.endswith("s") else "s")
        for kind, count in sorted(Counter(each.kind for each in found).items())
    )


def _take_over(path: Path) -> Lease | None:
    with suppress(OSError, ValueError), ExitStack() as stack:
        file = stack.enter_context(path.open("r+"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        content = json.load(file)
        # Its holder may have released it since we opened it.
        if path.exists() and content["format"] <= FORMAT:
            stack.pop_all()
            return Lease(path, content["kind"], content["facts"], file)
    return None


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder, by default in the system's place for them."""
    name = unique_name()
    path = (parent or Path(tempfile.gettempdir())).absolute() / name
    lease = Lease.take("folder", name, path=path)
    try:
        path.mkdir(mode=0o700)
        yield path
    finally:
        remove_folder(path)
        if path.exists():
            lease.abandon()
        lease.release()


def remove_folder(path: Path) -> None:
    """Remove as much as can be. Programs leave read-only folders, which are opened first."""
    shutil.rmtree(path, ignore_errors=True)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)
