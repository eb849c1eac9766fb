"""The steps that bring a database to the newest format. A step that was released never changes."""

import json
import sqlite3
from collections.abc import Callable
from typing import Any

_Json = dict[str, Any]
_FIRST_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, name TEXT NOT NULL COLLATE NOCASE,
    arn TEXT NOT NULL UNIQUE COLLATE NOCASE, parent TEXT COLLATE NOCASE, token TEXT,
    status TEXT NOT NULL, created REAL NOT NULL, modified REAL NOT NULL, body TEXT NOT NULL,
    UNIQUE (kind, name)
);
CREATE INDEX records_by_time ON records (kind, created, id, name, status, modified);
CREATE INDEX records_by_status ON records (kind, status, id);
CREATE INDEX records_by_parent ON records (parent, kind, created);
CREATE INDEX records_by_token ON records (token);

CREATE TABLE log_streams (
    id INTEGER PRIMARY KEY, log_group TEXT NOT NULL, name TEXT NOT NULL, UNIQUE (log_group, name)
);
CREATE TABLE log_events (
    stream INTEGER, at INTEGER, message TEXT NOT NULL, PRIMARY KEY (stream, at)
) WITHOUT ROWID;
CREATE TABLE readings (
    job TEXT, metric TEXT, at INTEGER, host TEXT NOT NULL, value REAL NOT NULL,
    PRIMARY KEY (job, metric, at)
) WITHOUT ROWID;

CREATE TABLE buckets (name TEXT PRIMARY KEY, region TEXT NOT NULL, created REAL NOT NULL);
CREATE TABLE objects (
    bucket TEXT, key BLOB, size INTEGER NOT NULL, etag TEXT NOT NULL, modified REAL NOT NULL,
    headers TEXT NOT NULL, blobs TEXT NOT NULL, PRIMARY KEY (bucket, key)
) WITHOUT ROWID;
CREATE TABLE uploads (
    id TEXT PRIMARY KEY, bucket TEXT NOT NULL, key BLOB NOT NULL, headers TEXT NOT NULL,
    started REAL NOT NULL
);
CREATE TABLE parts (
    upload TEXT, number INTEGER, blob TEXT NOT NULL, size INTEGER NOT NULL, etag TEXT NOT NULL,
    PRIMARY KEY (upload, number)
);
"""


def migrate(connection: sqlite3.Connection) -> None:
    """Apply the missing steps. Each commits with its number, so a kill leaves a whole format."""
    [(found,)] = connection.execute("PRAGMA user_version")
    for number, step in enumerate(MIGRATIONS[found:], found + 1):
        connection.execute("BEGIN")
        with connection:
            step(connection)
            connection.execute(f"PRAGMA user_version = {number}")


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in _FIRST_SCHEMA.split(";"):  # executescript would commit
        connection.execute(statement)


def _separate_states(connection: sqlite3.Connection) -> None:
    """Move the keys that begin with an underscore from each record's body to its state."""
    connection.execute("ALTER TABLE records ADD COLUMN state TEXT NOT NULL DEFAULT '{}'")
    for (number,) in connection.execute("SELECT id FROM records").fetchall():
        [(kind, arn, text)] = connection.execute(
            "SELECT kind, arn, body FROM records WHERE id = ?", (number,)
        )
        body, state = _split(json.loads(text))
        if kind == "CachedStep":
            state = {"made": body.pop("Made"), "execution": body.pop("Execution")}
        if body.get("BestTrainingJob"):
            body["BestTrainingJob"] = _split(body["BestTrainingJob"])[0]
        connection.execute(
            "UPDATE records SET name = ?, body = ?, state = ? WHERE id = ?",
            (arn.partition("/")[2], json.dumps(body), json.dumps(state), number),
        )


def _split(old: _Json) -> tuple[_Json, _Json]:
    """AWS's part of a record of format 1, and ours."""
    body = {key: value for key, value in old.items() if not key.startswith("_")}
    state = {key[1:]: value for key, value in old.items() if key.startswith("_")}
    for key in ("name", "parent", "id"):  # its row and its ARN say these
        state.pop(key, None)
    if "arn" in state:
        state["made"] = state.pop("arn")
    if "trial" in state:
        state["trial"] = {"number": state["trial"], "values": state.pop("tuned")}
    for key in state.keys() & {"model", "config", "next_config"}:
        state[key] = _nested(state[key])
    for key in state.keys() & {"models", "steps"}:
        state[key] = {name: _nested(each) for name, each in state[key].items()}
    return body, state


def _nested(old: _Json) -> _Json:
    body, state = _split(old)
    return state | {"description": body}


def _add_log_groups(connection: sqlite3.Connection) -> None:
    """Let a group outlast its last stream, now that streams can be deleted."""
    connection.execute("CREATE TABLE log_groups (name TEXT PRIMARY KEY)")
    connection.execute("INSERT INTO log_groups SELECT DISTINCT log_group FROM log_streams")


def _add_runs_and_checksums(connection: sqlite3.Connection) -> None:
    """Keep runs' metrics, and each part's checksums, from which its object's is made."""
    connection.execute(
        "CREATE TABLE run_metrics (id INTEGER PRIMARY KEY, component TEXT NOT NULL COLLATE NOCASE,"
        " metric TEXT NOT NULL, at REAL NOT NULL, step INTEGER, value REAL NOT NULL)"
    )
    connection.execute("CREATE INDEX run_metrics_by_time ON run_metrics (component, metric, at)")
    connection.execute("ALTER TABLE parts ADD COLUMN checksums TEXT NOT NULL DEFAULT '{}'")


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [
    _create_tables,
    _separate_states,
    _add_log_groups,
    _add_runs_and_checksums,
]
"""The first makes format 1, which release 0.2.0 wrote."""
