"""One run of an image's program, which is expected to go wrong in any way."""

import http.client
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sagedock.containers import Instance, Launch, Mount, ResourceLimits, Runner, client, quotas
from sagedock.containers.client import Reply
from sagedock.containers.logs import relayed

_QUOTED_LINES = 3
_QUOTED_CHARACTERS = 400
_LOG_LAG_SECONDS = 2


class Trial:
    def __init__(self, instance: Instance, startup_seconds: float) -> None:
        self.instance = instance
        self.startup_seconds = startup_seconds
        self._started = time.monotonic()
        self._log: deque[bytes] = deque(maxlen=_QUOTED_LINES)

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    @property
    def exit_code(self) -> int | None:
        return self.instance.wait(0)

    def note(self, line: bytes) -> None:
        if line.strip():
            self._log.append(line)

    def await_condition(self, condition: Callable[[], bool], seconds: float) -> bool:
        """False if the program ends, or the time runs out, before the condition holds."""
        deadline = time.monotonic() + seconds
        while not condition():
            if self.instance.wait(0.05) is not None or time.monotonic() > deadline:
                return condition()
        return True

    def await_health(self, seconds: float | None = None) -> bool:
        return self.await_condition(self.is_healthy, seconds or self.startup_seconds)

    def is_healthy(self) -> bool:
        return self.ask("GET", "/ping", seconds=quotas.PING_SECONDS).status == 200

    def ask(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = quotas.INVOCATION_SECONDS,
    ) -> Reply:
        """When no answer comes, the status is 0 and the body says why."""
        if not self.instance.port:
            return Reply(0, "", b"the container is not running")
        connection = http.client.HTTPConnection("127.0.0.1", self.instance.port, timeout=seconds)
        try:
            with closing(connection):
                connection.request(method, path, body, dict(headers or {}))
                answer = connection.getresponse()
                # One byte past the limit shows an answer to be too long, even an endless one.
                content = answer.read(quotas.PAYLOAD_BYTES + 1)
                return Reply(answer.status, answer.getheader("Content-Type", ""), content)
        except TimeoutError:
            return Reply(0, "", f"none within {seconds:g} s".encode())
        except (OSError, http.client.HTTPException) as error:
            return Reply(0, "", str(error).encode())

    def why_unhealthy(self) -> str:
        if (code := self.exit_code) is not None:
            return f"It ended with code {code} before /ping answered 200. {self.last_words()}"
        ping = self.ask("GET", "/ping", seconds=quotas.PING_SECONDS)
        return f"After {self.age:.0f} s, /ping still {outcome(ping)}. {self.last_words()}"

    def last_words(self) -> str:
        # Other threads read the streams, and close them at their end.
        deadline = time.monotonic() + _LOG_LAG_SECONDS
        while self.exit_code is not None and time.monotonic() < deadline:
            if self.instance.stdout.closed and self.instance.stderr.closed:
                break
            time.sleep(0.01)
        text = " | ".join(line.decode(errors="replace").strip() for line in list(self._log))
        return f'Its log ends: "{text[-_QUOTED_CHARACTERS:]}"' if text else "It logged nothing."


@dataclass(frozen=True)
class Bench:
    """Starts one image again and again, under the user's options."""

    runner: Runner
    scratch: Path
    environment: Mapping[str, str]
    limits: ResourceLimits
    startup_seconds: float

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        folder.chmod(0o777)  # for an image that runs as another user; `scratch` itself is private
        return folder

    @contextmanager
    def start(
        self,
        command: Sequence[str],
        *,
        base: Path | None = None,
        mounts: Sequence[Mount] = (),
        environment: Mapping[str, str] | None = None,
        listens: bool = True,
    ) -> Iterator[Trial]:
        launch = Launch(
            command,
            base or self.new_folder(),
            mounts,
            {**self.environment, **(environment or {})},
            listens=listens,
            limits=self.limits,
        )
        trial = Trial(self.runner.start(launch), self.startup_seconds)
        with relayed(trial.instance, on_line=trial.note, echo=False):
            yield trial


def outcome(reply: Reply) -> str:
    """A phrase to follow a route's name."""
    gist = client.summary(reply.body)[:_QUOTED_CHARACTERS].rstrip(".")
    if not reply.status:
        return f"got no answer ({gist})"
    return f"answered {reply.status}" + (f" ({gist})" if reply.body.strip() else "")
