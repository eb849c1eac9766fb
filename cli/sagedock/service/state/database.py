"""The SQLite file of a home, which one service at a time may open."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from sagedock.service.state.migrations import MIGRATIONS, migrate
from sagedock.spelling import option
from sagedock_contract.errors import UserError

FILE = "state.sqlite"


class Database:
    """Any thread may use it. What a transaction wrote is on the disk once it has ended."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._claim_home(stack)
            try:
                self._connect(stack)
            except sqlite3.DatabaseError as error:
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
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One inside another is a part of it."""
        with self._lock:
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN")
            with self._connection:
                yield self._connection

    def setting(self, name: str, default: str) -> str:
        """The default is stored, if the setting has no value yet."""
        self.query("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, default)
        return str(self.query("SELECT value FROM settings WHERE name = ?", name)[0][0])

    def set(self, name: str, value: str) -> None:
        self.query("REPLACE INTO settings VALUES (?, ?)", name, value)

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
        path = self.home / FILE
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        stack.callback(self._connection.close)
        [(found,)] = self.query("PRAGMA user_version")
        if found > len(MIGRATIONS):
            raise UserError(f"{path} was written by a newer sagedock. Upgrade this one.")
        self.query("PRAGMA journal_mode = WAL")
        migrate(self._connection)
