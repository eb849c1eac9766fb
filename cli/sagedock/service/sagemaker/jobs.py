"""What training, processing and transform jobs share: the queue, the log, and how they end."""

import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar, TypeVar

from sagedock import events
from sagedock.cancellation import Cancelled, check_cancelled
from sagedock.platform.handle import Handle
from sagedock.service.account import Account
from sagedock.service.sagemaker.images import Placement
from sagedock.service.sagemaker.work import INTERRUPTED, Work, logging_to, reason_for
from sagedock.service.state.records import Record

Result = TypeVar("Result")
Outcome = tuple[str, str]
"""The final status, and the reason for it."""


class Postponed(Exception):
    """The service is ending, and will finish the job when it next starts."""


class Job(Work):
    activity: ClassVar[str]
    """As in the names of its times: Training."""

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self._inner: Handle[Any] | None = None
        self._place_in_queue = account.slots.join()
        self._writers: dict[str, Callable[[str], None]] = {}

    @classmethod
    def log_group(cls) -> str:
        return f"/aws/sagemaker/{cls.kind.name}s"

    def stop(self, reason: str = "Stopped by the user") -> None:
        super().stop(reason)
        if self._inner:
            self._inner.stop(reason)

    def kill(self) -> None:
        super().kill()
        if self._inner:
            self._inner.kill()

    @property
    @abstractmethod
    def hosts(self) -> list[str]: ...

    @abstractmethod
    def _execute(self) -> Outcome:
        """Run it. By the time this returns, all that it made is in S3."""

    def _recover(self) -> Outcome:
        """For a job that was running when its service was killed. Its containers have gone."""
        return "Failed", INTERRUPTED

    def _work(self) -> None:
        account, was_running = self.account, self.record.get("_started")
        wanted = account.slots.total if self.record.get("_uses_gpus") else len(self.hosts)
        try:
            with ExitStack() as stack:
                if was_running:
                    account.slots.leave(self._place_in_queue)
                else:
                    stack.enter_context(account.slots.turn(self._place_in_queue, wanted))
                account.recovered.wait()
                stack.enter_context(events.listening(logging_to(self._open_log())))
                status, reason = self._recover() if was_running else self._execute()
        except Postponed:
            return
        except Cancelled:
            status, reason = "Stopped", self.stop_reason
        except Exception as error:
            status, reason = "Failed", reason_for(error)
        is_stopping = self._refresh() == "Stopping"
        if status == "Stopped" and account.closing.is_set() and not is_stopping:
            if not self.record.get("_started"):
                return
            status, reason = "Failed", INTERRUPTED
        elif reason == INTERRUPTED and is_stopping:
            status, reason = "Stopped", ""
        # Tuning and pipelines run such a job again: it may have failed for want of the service.
        was_cut_off = status != "Stopped" and (was_running or reason == INTERRUPTED)
        fields = self._last_fields(status, reason)
        self._conclude(status, reason, _interrupted=was_cut_off or None, **fields)

    def _last_fields(self, status: str, reason: str) -> Record:
        return {f"{self.activity}EndTime": time.time()}

    def _mark_started(self) -> None:
        """From here on, the job is not run again."""
        check_cancelled()
        self._update(_started=True, **{f"{self.activity}StartTime": time.time()})

    def _announce_placement(self, placement: Placement) -> None:
        for notice in placement.notices:
            events.say(notice)
            self.account.say_once(notice)

    def _supervise(self, inner: Handle[Result]) -> Result:
        self._inner = inner
        if self._stopped.is_set():
            inner.stop(self.stop_reason)
        try:
            return inner.start().wait()
        finally:
            inner.flush()

    def _log(self, host: str, line: bytes) -> None:
        self._writers[host](line.decode(errors="replace"))

    def _open_log(self) -> Callable[[str], None]:
        """Returns the first host's stream, which also takes our own notices."""
        for host in self.hosts:
            stream = f"{self.name}/{host}-{self.record['CreationTime']:.0f}"
            self._writers[host] = self.account.logs.writer(self.log_group(), stream)
        return self._writers[self.hosts[0]]
