"""Jobs, models and the rest. Each is stored as the answer to its Describe call, and a state.

The answer is in AWS's shape, and clients see it. The state is a dataclass of ours, and they do not.
"""

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec

from sagedock.service.errors import ServiceError, invalid
from sagedock.service.state.database import Database

Record = dict[str, Any]
"""A request or an answer, in a shape of AWS's."""
State = TypeVar("State")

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
    "ArtifactType": "json_extract(body, '$.ArtifactType') = ?",
    "WarmPoolStatusEquals": "json_extract(body, '$.WarmPoolStatus.Status') = ?",
    "TrainingPlanArnEquals": "json_extract(body, '$.ResourceConfig.TrainingPlanArn') = ?",
    "CrossAccountFilterOption": "? = 'SameAccount'",
    "ModelPackageType": "? IN ('Both', iif(parent IS NULL, 'Unversioned', 'Versioned'))",
}
_ORDERS = {
    "Name": "name",
    "Status": "status",
    "PipelineExecutionArn": "arn",
    **{
        key: f"ifnull(json_extract(body, '$.{key}'), '')"
        for key in ("SourceArn", "SourceType", "DestinationArn", "DestinationType")
    },
    "FinalObjectiveMetricValue": "ifnull(json_extract(state, '$.objective'), -1e999)",
}
_PAGE = 10


@dataclass(frozen=True)
class RecordKind(Generic[State]):
    """A kind of record."""

    name: str
    """As in the API's operations: TrainingJob."""
    path: str
    """As in an ARN: training-job."""
    state: type[State]
    missing: str = "ValidationException"
    taken: str = "ValidationException"
    """These two are the codes of its errors."""

    @property
    def title(self) -> str:
        return self.path.replace("-", " ")

    def name_of(self, record: Mapping[str, Any]) -> str:
        return self.arn_of(record).partition("/")[2]

    def arn_of(self, record: Mapping[str, Any]) -> str:
        return str(record[f"{self.name}Arn"])

    def status_of(self, record: Mapping[str, Any]) -> str:
        return str(record.get(f"{self.name}Status", ""))


class Records:
    """The stored records. A name is unique in its kind, in any case, and an ARN serves for it."""

    def __init__(self, database: Database, arn_prefix: str) -> None:
        self.transaction, self._query = database.transaction, database.query
        self.require_room, self._reading = database.require_room, database.reading
        self.arn_prefix = arn_prefix
        self._changed = threading.Condition()
        self.changes = 0

    def create(
        self,
        kind: RecordKind[State],
        request: Record,
        state: State | None = None,
        *,
        parent: str | None = None,
        **fields: Any,
    ) -> Record:
        """Store a new record. Its ARN, unless given, follows from its name. `parent` is an ARN."""
        now, record = time.time(), request | fields
        key = f"{kind.name}Arn"
        arn = record.get(key) or f"{self.arn_prefix}:{kind.path}/{record[f'{kind.name}Name']}"
        record |= {key: arn, "CreationTime": now, "LastModifiedTime": now}
        name, status = kind.name_of(record), kind.status_of(record)
        texts = json.dumps(record), _encode(state or {})
        row = (kind.name, name, arn, parent, _token(record), status, now, now, *texts)
        with self.transaction():
            if self.find(kind, name):
                raise ServiceError(
                    kind.taken,
                    f'Cannot create already existing {kind.title} "{arn}": '
                    "the name already exists. Choose another.",
                )
            self._query("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        self.notify()
        return record

    def find(self, kind: RecordKind[Any], name: str) -> Record | None:
        return next(iter(self._select(_named(name), kind.name, name)), None)

    def get(self, kind: RecordKind[Any], name: str) -> Record:
        if record := self.find(kind, name):
            return record
        raise _missing(kind, name)

    def state(self, kind: RecordKind[State], name: str) -> State:
        """A record's state, checked against its class."""
        rows = self._query(f"SELECT state FROM records WHERE {_named(name)}", kind.name, name)
        if not rows:
            raise _missing(kind, name)
        try:
            return msgspec.convert(json.loads(rows[0][0]), kind.state)
        except (ValueError, msgspec.ValidationError) as error:
            message = f'The stored {kind.title} "{name}" is damaged: {error}. Restore the home.'
            raise ServiceError("InternalFailure", message, 500) from None

    def repeated(self, kind: RecordKind[Any], request: Record) -> Record | None:
        """What an earlier request with the same idempotency token created."""
        found = self._select("+kind = ? AND token = ?", kind.name, _token(request))
        return next(iter(found), None)

    def update(
        self, kind: RecordKind[State], name: str, state: State | None = None, **fields: Any
    ) -> Record:
        """Change fields, and the state if one is given. A field that is None is removed."""
        with self.transaction():
            now = time.time()
            changed = self.get(kind, name) | fields | {"LastModifiedTime": now}
            record = {key: value for key, value in changed.items() if value is not None}
            row = (kind.status_of(record), now, json.dumps(record), state and _encode(state))
            self._query(
                "UPDATE records SET status = ?, modified = ?, body = ?, state = ifnull(?, state)"
                " WHERE arn = ?",
                *row,
                kind.arn_of(record),
            )
        self.notify()
        return record

    def delete(self, kind: RecordKind[Any], name: str) -> None:
        self._query("DELETE FROM records WHERE arn = ?", kind.arn_of(self.get(kind, name)))
        self.notify()

    def children(self, kind: RecordKind[Any], parent: str) -> list[Record]:
        """The records that have this parent, oldest first."""
        return self._select("parent = ? AND kind = ? ORDER BY created, id", parent, kind.name)

    def with_status(self, kind: RecordKind[Any], *statuses: str) -> list[Record]:
        condition = "kind = ? AND status IN (SELECT value FROM json_each(?)) ORDER BY id"
        return self._select(condition, kind.name, json.dumps(statuses))

    def every(self, kind: RecordKind[Any]) -> list[Record]:
        """All the records of a kind, oldest first."""
        return self._select("kind = ? ORDER BY created, id", kind.name)

    def versions(self, kind: RecordKind[Any]) -> dict[str, float]:
        """When each record last changed, by name. Only an index is read."""
        return dict(self._query("SELECT name, modified FROM records WHERE kind = ?", kind.name))

    def page(
        self,
        kind: RecordKind[Any],
        request: Mapping[str, Any],
        keep: Callable[[Record], bool] | None = None,
        parent: str | None = None,
    ) -> tuple[list[Record], str | None]:
        """One page of a List call, newest first by default, and the token of the next."""
        order = _ORDERS.get(request.get("SortBy", ""), "created")
        direction, beyond = (
            ("ASC", ">") if request.get("SortOrder") == "Ascending" else ("DESC", "<")
        )
        conditions = ["kind = ?", *(test for name, test in _FILTERS.items() if name in request)]
        values = [kind.name, *(request[name] for name in _FILTERS if name in request)]
        if parent:
            conditions.append("parent = ?")
            values.append(parent)
        if "NextToken" in request:
            conditions.append(f"({order}, id) {beyond} (?, ?)")
            values += _position(request["NextToken"])
        size = request.get("MaxResults", _PAGE)
        statement = (
            f"SELECT {order}, id, body FROM records WHERE {' AND '.join(conditions)} "
            f"ORDER BY {order} {direction}, id {direction} LIMIT ?"
        )
        values.append(-1 if keep else size + 1)
        with self._reading() as connection, closing(connection.execute(statement, values)) as rows:
            read = ((row[:2], json.loads(row[2])) for row in rows)
            found = list(islice((each for each in read if not keep or keep(each[1])), size + 1))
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


def _named(name: str) -> str:
    return f"kind = ? AND {'arn' if name.startswith('arn:') else 'name'} = ?"


def _missing(kind: RecordKind[Any], name: str) -> ServiceError:
    message = f'Requested resource not found. Could not find {kind.title} "{name}".'
    return ServiceError(kind.missing, message)


def _encode(state: object) -> str:
    return json.dumps(msgspec.to_builtins(state))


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
