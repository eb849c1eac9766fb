"""Work that keeps a record up to date, and that a restarted service takes up from that record."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self

from sagedock import events
from sagedock.cancellation import cancelled_by
from sagedock.containers.logs import LineSplitter
from sagedock.containers.server import ServerFailure
from sagedock.handle import Handle
from sagedock.service.account import Account, Operation
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.sagemaker.kinds import named_in
from sagedock.service.state.records import Record, RecordKind, State
from sagedock_contract.errors import UserError
from sagedock_contract.files import is_disk_full

INTERNAL_ERROR = "InternalServerError"
INTERRUPTED = f"{INTERNAL_ERROR}: The service ended while the job was running. Run it again."
_LONGEST_REASON = 1024


class Work(Handle[None], Generic[State]):
    """A thread that takes one record to its final status."""

    kind: ClassVar[RecordKind[Any]]
    unfinished: ClassVar[tuple[str, ...]] = ("InProgress", "Stopping")
    """The statuses in which it has more to do."""

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__()
        self.account, self.record = account, record
        self.name, self.arn = self.kind.name_of(record), self.kind.arn_of(record)

    @property
    def state(self) -> State:
        """The record's state, as it is stored now."""
        kind: RecordKind[State] = self.kind
        return self.account.records.state(kind, self.arn)

    @classmethod
    def resume_all(cls, account: Account) -> None:
        for record in account.records.with_status(cls.kind, *cls.unfinished):
            cls(account, record).launch()

    @classmethod
    def running(cls, account: Account, arn: str) -> Self | None:
        found = account.running.get(arn.lower())
        return found if isinstance(found, cls) else None

    @classmethod
    def stopping(cls) -> dict[str, Operation]:
        def stop(account: Account, request: Record) -> Record:
            with account.records.transaction():
                record = named_in(account, cls.kind, request)
                arn, status = cls.kind.arn_of(record), cls.kind.status_of(record)
                if status not in cls.unfinished:
                    raise invalid(f"The request was rejected because the status is {status}.")
                account.records.update(cls.kind, arn, **{f"{cls.kind.name}Status": "Stopping"})
            if work := cls.running(account, arn):
                work.stop()
            return record

        return {f"Stop{cls.kind.name}": stop}

    def launch(self) -> Record:
        """Start it, and return its record."""
        record = self.record
        self.account.running[self.arn.lower()] = self
        if self.account.closing.is_set() or self._refresh() == "Stopping":
            self.stop()
        with events.listening():
            self.start()
        return record

    @abstractmethod
    def _work(self) -> None: ...

    def _run(self) -> None:
        try:
            with cancelled_by(self._stopped):
                self._work()
        except Exception as error:
            self._record_failure(reason_for(error))
        finally:
            if self.account.running.get(self.arn.lower()) is self:
                del self.account.running[self.arn.lower()]

    def _record_failure(self, reason: str) -> None:
        """Conclude as Failed, waiting for space if even the database's reserve is spent."""
        while True:
            try:
                return self._conclude("Failed", reason)
            except OSError as error:
                if not is_disk_full(error) or self.account.closing.wait(1):
                    raise

    def _refresh(self) -> str:
        """Read the record again, and return its status, which a client may have changed."""
        self.record = self.account.records.get(self.kind, self.arn)
        return self.kind.status_of(self.record)

    def _update(self, state: State | None = None, **fields: Any) -> None:
        self.record = self.account.records.update(self.kind, self.arn, state, **fields)

    def _conclude(
        self, status: str, reason: str = "", state: State | None = None, **fields: Any
    ) -> None:
        failure = reason[:_LONGEST_REASON] if status == "Failed" else None
        self._update(state, **{f"{self.kind.name}Status": status}, FailureReason=failure, **fields)
        summary = f": {reason.splitlines()[0]}" if reason else ""
        self.account.say(f"The {self.kind.title} {self.name} is {status}{summary}")


def reason_for(error: Exception) -> str:
    if isinstance(error, ServerFailure):
        ending = b"\n".join(error.last_lines[-5:]).decode(errors="replace")[-700:]
        return f"AlgorithmError: The container {error.problem}. Its log ends:\n{ending}"
    if isinstance(error, UserError | ServiceError):
        return f"ClientError: {error}"
    return f"{INTERNAL_ERROR}: {type(error).__name__}: {error}"


def logging_to(write: Callable[[str], None]) -> events.Listener:
    """A listener that puts notices, and the output of one container, in a log stream."""
    splitters = {"stdout": LineSplitter(), "stderr": LineSplitter()}

    def log_event(event: events.Event) -> None:
        if isinstance(event, events.Notice):
            write(f"sagedock: {event.text}".encode(errors="replace").decode())
        elif isinstance(event, events.Output):
            for line in splitters[event.stream].feed(event.data):
                write(line.decode(errors="replace"))

    return log_event
