"""Starts the containers that check one image, and describes how each behaved."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from sagedock.containers import Launch, Mount, Runner, client
from sagedock.containers.client import Reply
from sagedock.containers.server import Container
from sagedock.storage.leases import unique_name

_QUOTED_LINES = 3
_QUOTED_CHARACTERS = 400


@dataclass(frozen=True)
class Harness:
    runner: Runner
    scratch: Path
    startup_seconds: float

    def new_folder(self) -> Path:
        folder = self.scratch / unique_name()
        folder.mkdir()
        folder.chmod(0o777)  # for an image that runs as another user; `scratch` itself is private
        return folder

    def start(
        self,
        command: Sequence[str],
        *,
        base: Path | None = None,
        mounts: Sequence[Mount] = (),
        environment: Mapping[str, str] | None = None,
        listens: bool = True,
    ) -> AbstractContextManager[Container]:
        launch = Launch(command, base or self.new_folder(), mounts, environment or {}, listens)
        return Container.run(self.runner, launch, echo=False)


def why_unhealthy(container: Container) -> str:
    if (code := container.exit_code) is not None:
        return f"It ended with code {code} before /ping answered 200. {log_tail(container)}"
    ping = outcome(container.ping())
    return f"After {container.age:.0f} s, /ping still {ping}. {log_tail(container)}"


def log_tail(container: Container) -> str:
    lines = [line.decode(errors="replace").strip() for line in container.last_lines()]
    text = " | ".join([line for line in lines if line][-_QUOTED_LINES:])
    return f'Its log ends: "{text[-_QUOTED_CHARACTERS:]}"' if text else "It logged nothing."


def outcome(reply: Reply) -> str:
    """A phrase to follow a route's name."""
    gist = client.summary(reply.body)[:_QUOTED_CHARACTERS].rstrip(".")
    if not reply.status:
        return f"got no answer ({gist})"
    return f"answered {reply.status}" + (f" ({gist})" if reply.body.strip() else "")
