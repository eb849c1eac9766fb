"""Starts an image's program, waits for its /ping, and stops it as SageMaker does."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Self

from sagedock import cancellation
from sagedock.containers import Instance, Launch, Mount, Runner, client, quotas
from sagedock.containers.client import Reply
from sagedock.containers.logs import relayed
from sagedock.events import Output, emit
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError

RELOADABLE = {"SAGEDOCK_RELOAD": "true"}
"""With this, our images offer POST /reload, and outlive a failed load."""
_KEPT_LINES = 200
_LOG_LAG_SECONDS = 2


class ServerFailure(UserError):
    def __init__(self, problem: str, last_lines: list[bytes]) -> None:
        super().__init__(f"The container {problem}. Its log is above.")
        self.problem, self.last_lines = problem, last_lines


class Container:
    """One run of an image's program, which may go wrong in any way."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._started = time.monotonic()
        self._log: deque[bytes] = deque(maxlen=_KEPT_LINES)

    @classmethod
    @contextmanager
    def run(cls, runner: Runner, launch: Launch, *, echo: bool) -> Iterator[Self]:
        container = cls(runner.start(launch))
        with relayed(container.instance, on_line=container._log.append, echo=echo):
            yield container

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    @property
    def exit_code(self) -> int | None:
        return self.instance.wait(0)

    def last_lines(self) -> list[bytes]:
        # Other threads read the streams, and close them at their end.
        deadline = time.monotonic() + _LOG_LAG_SECONDS
        while self.exit_code is not None and time.monotonic() < deadline:
            if self.instance.stdout.closed and self.instance.stderr.closed:
                break
            time.sleep(0.01)
        return list(self._log)

    def ask(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = quotas.INVOCATION_SECONDS,
    ) -> Reply:
        """Send a request. When no answer comes, the status is 0 and the body says why."""
        if not self.instance.port:
            return Reply(0, "", b"the container is not running")
        # One byte past the limit shows an answer to be too long, even an endless one.
        most = quotas.PAYLOAD_BYTES + 1
        try:
            return client.request(method, self.instance.url + path, body, headers, seconds, most)
        except TimeoutError:
            return Reply(0, "", f"none within {seconds:g} s".encode())
        except OSError as error:
            return Reply(0, "", str(error).encode())

    def ping(self) -> Reply:
        return self.ask("GET", "/ping", seconds=quotas.PING_SECONDS)

    def await_condition(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        """Wait for the condition. False if the program ends or the time runs out first."""
        deadline = time.monotonic() + (seconds or math.inf)
        while not condition():
            if self.instance.wait(0.05) is not None or time.monotonic() > deadline:
                return condition()
        return True

    def await_health(self, seconds: float | None, *, outlives_failure: bool = False) -> bool:
        """Wait for /ping to give 200, or the 500 of an image of ours that outlives a failure."""
        status = 0

        def has_settled() -> bool:
            nonlocal status
            cancellation.check_cancelled()
            status = self.ping().status
            return status == 200 or (status == 500 and outlives_failure and self.is_sagedock())

        return self.await_condition(has_settled, seconds) and status == 200

    def is_sagedock(self) -> bool:
        page = self.ask("GET", "/metrics")
        return page.status == 200 and b" sagedock_" in page.body


class Server:
    """An image's `serve`: ready inside `with`, and gone after it. It can be started again."""

    container: Container
    base: PurePath
    """The path by which the program knows /opt/ml."""

    def __init__(
        self,
        runner: Runner,
        mounts: Sequence[Mount],
        environment: Mapping[str, str],
        *,
        quiet: bool = False,
        attached: bool = False,
        no_grace: threading.Event | None = None,
        startup_seconds: int | None = None,
    ) -> None:
        """When quiet, its log is shown only if it fails. Once `no_grace` is set, a stop kills."""
        self.environment = environment
        self._runner, self._mounts = runner, mounts
        self._quiet, self._attached = quiet and not attached, attached
        self._no_grace = no_grace or threading.Event()
        self._startup_seconds = startup_seconds or quotas.STARTUP_SECONDS
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        return self.container.instance.url

    @property
    def ended(self) -> bool:
        return self.container.exit_code is not None

    def time_limit(self, seconds: float | None) -> float | None:
        """A time limit on the user's code. There is none while it may be at a breakpoint."""
        return None if self._attached else seconds

    def start(self) -> None:
        with ExitStack() as stack:
            base = stack.enter_context(temporary_folder()) / "ml"
            base.mkdir()
            base.chmod(0o755)  # for an image that runs as another user; its parent is private
            self.base = self._runner.base_as_seen(base)
            launch = Launch(["serve"], base, self._mounts, self.environment, listens=True)
            run = Container.run(self._runner, launch, echo=not self._quiet)
            self.container = stack.enter_context(run)
            seconds = self.time_limit(self._startup_seconds)
            reloadable = RELOADABLE.items() <= self.environment.items()
            if self.container.await_health(seconds, outlives_failure=reloadable):
                stack.callback(self._end_gracefully)
                self._running = stack.pop_all()
                return
            code, ping = self.container.exit_code, self.container.ping()
        if code is None and reloadable and ping.status == 500:
            raise self._failure(f"is not ready: {client.summary(ping.body).rstrip('.')}")
        if code is None:
            raise self._failure(f"did not answer /ping with 200 within {self._startup_seconds} s")
        raise self._failure(f"ended with {_describe_exit(code)} before it was ready")

    def stop(self) -> None:
        self._running.close()

    def require_running(self) -> None:
        if (code := self.container.exit_code) is not None:
            self.stop()
            raise self._failure(f"ended with {_describe_exit(code)}")

    def _end_gracefully(self) -> None:
        if not self._no_grace.is_set():
            self.container.instance.terminate()
            self.container.await_condition(self._no_grace.is_set, quotas.STOP_SECONDS)

    def _failure(self, problem: str) -> ServerFailure:
        lines = self.container.last_lines()
        if self._quiet:
            emit(Output("stderr", b"".join(line + b"\n" for line in lines)))
        return ServerFailure(problem, lines)


def _describe_exit(code: int) -> str:
    return f"exit code {code}" + (" (killed, perhaps for lack of memory)" if code == 137 else "")
