"""The SQLite file of a home, which one service at a time may open."""

import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from sagedock.service.state.migrations import MIGRATIONS, migrate
from sagedock.service.state.reserve import Reserve, disk_full
from sagedock.wording import option
from sagedock_contract.errors import UserError
from sagedock_contract.files import is_disk_full

Result = TypeVar("Result")

FILE = "state.sqlite"
_PAGE_BYTES = 4096
_ROOM_TO_START = 2**18
# How much of the reserve to release before each further try of a write.
_RELEASES = (0, *(_PAGE_BYTES << doublings for doublings in range(12)))
# A quota, or no room for the file that connections share, shows as an error of I/O.
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class Database:
    """The database, which any thread may use. A transaction is on the disk once it has ended.

    When the disk is full, small writes draw on a reserve, so statuses and deletions are recorded.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        self._lock = threading.RLock()
        self._writes: list[Callable[[], object]] | None = None
        """Those of the transaction that is open, if one is."""
        self._releases: Sequence[int] = _RELEASES

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._claim_home(stack)
            try:
                self._connect(stack)
            except (sqlite3.DatabaseError, OSError) as error:
                if is_disk_full(error):
                    raise UserError(
                        f"The disk that holds {self.home} is full. Free some space."
                    ) from None
                raise UserError(
                    f"Cannot open {self.home / FILE}: {error}. "
                    f"Restore it, or choose another {option('home')}."
                ) from None
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open.close()

    def query(self, statement: str, *values: object) -> list[Any]:
        def execute() -> list[Any]:
            return self._connection.execute(statement, values).fetchall()

        return self._run(execute, is_write=not statement.startswith("SELECT"))

    def write_rows(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self._run(lambda: self._connection.executemany(statement, rows))

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """The connection, for reading rows one by one. Nothing is written meanwhile."""
        with self._lock:
            yield self._connection

    @contextmanager
    def transaction(self, *, is_bulk: bool = False) -> Iterator[None]:
        """Make the block's writes all or none. A transaction inside another is a part of it.

        One that `is_bulk` may not use the reserve.
        """
        with self._lock:
            if self._writes is not None:
                yield
                return
            if is_bulk:
                self.require_room()
            self._writes, self._releases = [], (0,) if is_bulk else _RELEASES
            try:
                self.query("BEGIN")
                yield
                self._run(self._connection.commit)
            finally:
                self._writes, self._releases = None, _RELEASES
                self._connection.rollback()

    def require_room(self) -> None:
        """Raise OSError while the reserve is in use. Call this before storing more data."""
        with self._lock:
            if not self._reserve.refill():
                raise disk_full(self.home)

    def shrink(self) -> None:
        """Return the space of deleted rows to the file system."""
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def setting(self, name: str, default: str) -> str:
        """A setting's value. The default is stored, if it has none yet."""
        self.query("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, default)
        return str(self.query("SELECT value FROM settings WHERE name = ?", name)[0][0])

    def set(self, name: str, value: str) -> None:
        self.query("REPLACE INTO settings VALUES (?, ?)", name, value)

    def _run(self, action: Callable[[], Result], *, is_write: bool = True) -> Result:
        """Run an action, and again with more room while the disk is full.

        A full disk undoes the whole transaction, so its earlier writes are made again first.
        """
        with self._lock:
            for release in (None, *self._releases):
                try:
                    if release is not None:
                        self._make_room(release)
                        for write in self._writes or ():
                            write()
                    result = action()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode not in _NO_ROOM:
                        raise
                    self._connection.rollback()
                else:
                    if is_write and self._writes is not None:
                        self._writes.append(action)
                    return result
            raise disk_full(self.home)

    def _make_room(self, release: int) -> None:
        if release:
            self._reserve.release(release)
        # After a checkpoint, the write-ahead log is written again from its start.
        with suppress(sqlite3.OperationalError):
            self._connection.execute("PRAGMA wal_checkpoint")

    def _claim_home(self, stack: ExitStack) -> None:
        home = self.home
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(home, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another service is using {home}. Stop it, or choose another {option('home')}."
            ) from None
        if not (home / FILE).exists() and any(home.glob("[!.]*")):
            raise UserError(f"{home} holds other files. Give {option('home')} an empty folder.")
        home.chmod(0o700)  # it holds the key

    def _connect(self, stack: ExitStack) -> None:
        path, self._reserve = self.home / FILE, Reserve(self.home)
        self._reserve.refill()
        if shutil.disk_usage(self.home).free < _ROOM_TO_START:
            self._reserve.release(_ROOM_TO_START)
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        stack.callback(self._connection.close)
        [(found,)] = self.query("PRAGMA user_version")
        if found > len(MIGRATIONS):
            raise UserError(f"{path} was written by a newer sagedock. Upgrade this one.")
        self.query("PRAGMA auto_vacuum = FULL")
        self.query("PRAGMA journal_mode = WAL")
        # The reserve must be able to hold what the write-ahead log has yet to add to the file.
        self.query(f"PRAGMA wal_autocheckpoint = {self._reserve.size // 4 // _PAGE_BYTES}")
        self.query("PRAGMA secure_delete = FAST")  # or deleting a log would write all of it
        self._run(lambda: migrate(self._connection))
        if self.query("PRAGMA auto_vacuum") == [(0,)]:
            # A file of format 1 cannot shrink until it is rewritten. With no room, that waits.
            with suppress(sqlite3.OperationalError):
                self._connection.execute("VACUUM")
            self.shrink()
