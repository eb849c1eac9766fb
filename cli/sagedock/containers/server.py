"""Starts an image's `serve`, waits for /ping, and stops it as SageMaker does."""

import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Self

from sagedock.containers import Instance, Launch, Mount, ResourceLimits, Runner, client, quotas
from sagedock.containers.logs import relayed
from sagedock_contract.errors import UserError

_KEPT_LINES = 200


class ServingContainer:
    """Ready inside `with`, and gone after it. Once stopped, it can be started again."""

    instance: Instance
    base: PurePath
    """The path by which the program knows /opt/ml."""

    def __init__(
        self,
        runner: Runner,
        mounts: Sequence[Mount],
        environment: Mapping[str, str],
        limits: ResourceLimits,
        *,
        quiet: bool = False,
    ) -> None:
        """When quiet, its log is shown only if it fails."""
        self._runner, self._mounts, self._environment = runner, mounts, environment
        self._limits, self._quiet = limits, quiet
        self._log: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self._running = ExitStack()
        self._abandoned = threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.instance.port}"

    def start(self) -> None:
        self._log.clear()
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="sagedock-", ignore_cleanup_errors=True)
            base = Path(stack.enter_context(scratch))
            base.chmod(0o755)  # for an image that runs as another user
            self.base = self._runner.base_as_seen(base)
            launch = Launch(
                ["serve"],
                base,
                self._mounts,
                self._environment,
                listens=True,
                limits=self._limits,
            )
            self.instance = self._runner.start(launch)
            stack.enter_context(
                relayed(self.instance, on_line=self._log.append, echo=not self._quiet)
            )
            problem = self._await_ping()
            if problem is None:
                stack.callback(self._end_gracefully)
                self._running = stack.pop_all()
                return
        raise self._failure(problem)

    def stop(self) -> None:
        self._running.close()

    def abandon(self) -> None:
        """From any thread: let a start give up, and a stop skip its grace."""
        self._abandoned.set()

    def require_running(self) -> None:
        if (code := self.instance.wait(0)) is not None:
            self.stop()
            raise self._failure(f"ended with {_describe_exit(code)}")

    def _await_ping(self) -> str | None:
        """What went wrong, if anything did."""
        deadline = time.monotonic() + quotas.STARTUP_SECONDS
        while (code := self.instance.wait(0.1)) is None:
            if self.instance.port and self._answers_ping():
                return None
            if self._abandoned.is_set():
                return "was stopped before it was ready"
            if time.monotonic() > deadline:
                return f"did not answer /ping with 200 within {quotas.STARTUP_SECONDS} s"
        return f"ended with {_describe_exit(code)} before it was ready"

    def _answers_ping(self) -> bool:
        try:
            reply = client.request("GET", f"{self.url}/ping", seconds=quotas.PING_SECONDS)
        except OSError:
            return False
        return reply.status == 200

    def _end_gracefully(self) -> None:
        if not self._abandoned.is_set():
            self.instance.stop(quotas.STOP_SECONDS)

    def _failure(self, problem: str) -> UserError:
        if self._quiet:
            sys.stderr.writelines(f"{line.decode(errors='replace')}\n" for line in self._log)
        return UserError(f"The container {problem}. Its log is above.")


def _describe_exit(code: int) -> str:
    return f"exit code {code}" + (" (killed, perhaps for lack of memory)" if code == 137 else "")
