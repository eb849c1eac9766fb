"""Jobs, models and the rest, each stored as the answer to its Describe call.

Keys that begin with an underscore are ours, and never reach a client.
"""

import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sagedock.service.errors import ServiceError, invalid
from sagedock.service.state.database import Database

Record = dict[str, Any]

_FILTERS = {
    "CreationTimeAfter": "created > ?",
    "CreationTimeBefore": "created < ?",
    "CreatedAfter": "created > ?",
    "CreatedBefore": "created < ?",
    "LastModifiedTimeAfter": "modified > ?",
    "LastModifiedTimeBefore": "modified < ?",
    "NameContains": "instr(lower(name), lower(?))",
    "PipelineNamePrefix": "instr(lower(name), lower(?)) = 1",
    "StatusEquals": "status = ?",
    "ModelApprovalStatus": "json_extract(body, '$.ModelApprovalStatus') = ?",
    "_parent": "parent = ?",
    "_has_parent": "(parent IS NOT NULL) = ?",
}
_ORDERS = {
    "Name": "name",
    "Status": "status",
    "PipelineExecutionArn": "arn",
    "FinalObjectiveMetricValue": "ifnull(json_extract(body, '$._objective'), -1e999)",
}
_PAGE = 10


@dataclass(frozen=True)
class Kind:
    name: str
    """As in the API's operations: TrainingJob."""
    path: str
    """As in an ARN: training-job."""
    missing: str = "ValidationException"
    taken: str = "ValidationException"
    """These two are the codes of its errors."""

    @property
    def title(self) -> str:
        return self.path.replace("-", " ")

    def name_of(self, record: Mapping[str, Any]) -> str:
        return str(record.get("_name") or record[f"{self.name}Name"])

    def arn_of(self, record: Mapping[str, Any]) -> str:
        return str(record[f"{self.name}Arn"])

    def status_of(self, record: Mapping[str, Any]) -> str:
        return str(record.get(f"{self.name}Status", ""))


class Records:
    """A name is unique within its kind, in any case. An ARN serves wherever a name does."""

    def __init__(self, database: Database, arn_prefix: str) -> None:
        self.transaction, self._query = database.transaction, database.query
        self.arn_prefix = arn_prefix
        self._changed = threading.Condition()
        self.changes = 0

    def create(self, kind: Kind, request: Record, **fields: Any) -> Record:
        """`_name` is for a kind with no name of its own, and `_parent` is its owner's ARN."""
        now, record = time.time(), request | fields
        name = kind.name_of(record)
        arn = record.pop("_arn", None) or f"{self.arn_prefix}:{kind.path}/{name}"
        record |= {f"{kind.name}Arn": arn, "CreationTime": now, "LastModifiedTime": now}
        with self.transaction():
            if self.find(kind, name):
                raise ServiceError(
                    kind.taken,
                    f'Cannot create already existing {kind.title} "{arn}": '
                    "the name already exists. Choose another.",
                )
            self._query(
                "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(kind.name, name, arn, record.get("_parent"), _token(record)),
                *(kind.status_of(record), now, now, json.dumps(record)),
            )
        self.notify()
        return record

    def find(self, kind: Kind, name: str) -> Record | None:
        column = "arn" if name.startswith("arn:") else "name"
        return next(iter(self._select(f"kind = ? AND {column} = ?", kind.name, name)), None)

    def get(self, kind: Kind, name: str) -> Record:
        if record := self.find(kind, name):
            return record
        raise ServiceError(
            kind.missing, f'Requested resource not found. Could not find {kind.title} "{name}".'
        )

    def repeated(self, kind: Kind, request: Record) -> Record | None:
        """What an earlier request with the same idempotency token created."""
        found = self._select("+kind = ? AND token = ?", kind.name, _token(request))
        return next(iter(found), None)

    def update(self, kind: Kind, name: str, **fields: Any) -> Record:
        """A field that is None is removed."""
        with self.transaction():
            changed = self.get(kind, name) | fields | {"LastModifiedTime": time.time()}
            record = {key: value for key, value in changed.items() if value is not None}
            self._query(
                "UPDATE records SET status = ?, modified = ?, body = ? WHERE arn = ?",
                *(kind.status_of(record), record["LastModifiedTime"], json.dumps(record)),
                kind.arn_of(record),
            )
        self.notify()
        return record

    def delete(self, kind: Kind, name: str) -> None:
        self._query("DELETE FROM records WHERE arn = ?", kind.arn_of(self.get(kind, name)))
        self.notify()

    def children(self, kind: Kind, parent: str) -> list[Record]:
        """Oldest first."""
        return self._select("parent = ? AND kind = ? ORDER BY created, id", parent, kind.name)

    def with_status(self, kind: Kind, *statuses: str) -> list[Record]:
        condition = "kind = ? AND status IN (SELECT value FROM json_each(?)) ORDER BY id"
        return self._select(condition, kind.name, json.dumps(statuses))

    def page(
        self, kind: Kind, request: Mapping[str, Any], keep: Callable[[Record], bool] | None = None
    ) -> tuple[list[Record], str | None]:
        """One page of a List call, newest first by default, and the token of the next."""
        order = _ORDERS.get(request.get("SortBy", ""), "created")
        direction, beyond = (
            ("ASC", ">") if request.get("SortOrder") == "Ascending" else ("DESC", "<")
        )
        conditions = ["kind = ?", *(test for name, test in _FILTERS.items() if name in request)]
        values = [kind.name, *(request[name] for name in _FILTERS if name in request)]
        if "NextToken" in request:
            conditions.append(f"({order}, id) {beyond} (?, ?)")
            values += _position(request["NextToken"])
        size = request.get("MaxResults", _PAGE)
        rows = self._query(
            f"SELECT {order}, id, body FROM records WHERE {' AND '.join(conditions)} "
            f"ORDER BY {order} {direction}, id {direction} LIMIT ?",
            *(*values, -1 if keep else size + 1),
        )
        found = [(row[:2], json.loads(row[2])) for row in rows]
        found = [(position, record) for position, record in found if not keep or keep(record)]
        token = json.dumps(found[size - 1][0]).encode().hex() if len(found) > size else None
        return [record for _, record in found[:size]], token

    def await_change(self, seen: int, seconds: float) -> None:
        """Wait until `changes` differs from what the caller has seen."""
        with self._changed:
            self._changed.wait_for(lambda: self.changes != seen, seconds)

    def notify(self) -> None:
        with self._changed:
            self.changes += 1
            self._changed.notify_all()

    def _select(self, condition: str, *values: object) -> list[Record]:
        rows = self._query(f"SELECT body FROM records WHERE {condition}", *values)
        return [json.loads(body) for (body,) in rows]


def page_of(items: list[Any], request: Mapping[str, Any], key: str) -> Record:
    """One page of a list that is held whole."""
    token, size = request.get("NextToken", "0"), request.get("MaxResults", 100)
    if not (token.isascii() and token.isdecimal() and len(token) < 10):
        raise bad_token()
    end = int(token) + size
    return {key: items[int(token) : end], "NextToken": str(end) if end < len(items) else None}


def bad_token() -> ServiceError:
    return invalid("The pagination token is not valid. Pass the one from the previous page.")


def _token(request: Mapping[str, Any]) -> str | None:
    return request.get("ClientRequestToken") or request.get("ClientToken")


def _position(token: str) -> list[object]:
    try:
        value, number = json.loads(bytes.fromhex(token))
    except (ValueError, TypeError, RecursionError):
        raise bad_token() from None
    if not (isinstance(value, str | float) and isinstance(number, int) and 0 <= number < 2**63):
        raise bad_token()
    return [value, number]
