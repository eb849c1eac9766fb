"""Accepted asynchronous calls, each kept in a file until it has an answer or a failure."""

import base64
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from sagedock.events import say
from sagedock.storage import leases, s3
from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

FORMAT = 1
_LEASE_KIND = "queue"
# In an object's metadata, since its name may be one that a caller chose for another too.
_MARK = "sagedock-call"


@dataclass(frozen=True, kw_only=True)
class AsyncCall:
    id: str
    """Ours, since callers may repeat an inference id."""
    inference_id: str
    location: str
    """The input's address in S3 or its path, unless the call has a body."""
    body: bytes
    headers: dict[str, str]
    seconds: int
    accepted: float
    expires: float
    output: str
    failure: str
    """Empty if a failure is not to be written."""


class CallStore:
    """A folder of calls, each of which leaves only after its outcome is written."""

    def __init__(self, folder: Path, storage: s3.Storage) -> None:
        self.folder, self.storage = folder, storage

    def add(self, call: AsyncCall) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        fields = asdict(call) | {"format": FORMAT, "body": base64.b64encode(call.body).decode()}
        with published(self._path(call)) as file:
            file.write(json.dumps(fields).encode())

    def load(self) -> list[AsyncCall]:
        """Read the calls that an earlier process left, oldest first."""
        return sorted(map(_read, self.folder.glob("*.json")), key=lambda call: call.accepted)

    def remove_if_settled(self, call: AsyncCall) -> bool:
        """Drop a call whose process was killed just after it wrote the outcome."""
        if is_settled := any(self._holds(each, call) for each in (call.output, call.failure)):
            self._path(call).unlink()
        return is_settled

    def answer(self, call: AsyncCall, body: IO[bytes], content_type: str) -> None:
        self._settle(call, call.output, body, content_type)

    def fail(self, call: AsyncCall, cause: str) -> None:
        self._settle(call, call.failure, io.BytesIO(cause.encode(errors="replace")), "text/plain")

    def _settle(self, call: AsyncCall, place: str, body: IO[bytes], content_type: str) -> None:
        # A caller may choose an answer's name, so that never replaces anything.
        is_answer = place == call.output
        body.seek(0)
        if s3.is_address(place):
            bucket, key = aws.split_s3_address(place)
            with aws.explained(f"upload to {place}"):
                self.storage.client.put_object(
                    Bucket=bucket,
                    Key=key,
                    Body=body,
                    ContentType=content_type,  # by which the SDK decodes the answer
                    Metadata={_MARK: call.id},
                    **({"IfNoneMatch": "*"} if is_answer else {}),
                )
        elif place:
            Path(place).parent.mkdir(parents=True, exist_ok=True)
            with published(Path(place)) as copy:  # callers poll for it, so it must appear whole
                shutil.copyfileobj(body, copy)
                if is_answer and os.path.lexists(place):
                    raise UserError(f"{place} is taken. Give another Filename, or none.")
        with suppress(OSError):  # it has its outcome, and must not get a second for this
            self._path(call).unlink()

    def _holds(self, place: str, call: AsyncCall) -> bool:
        if not s3.is_address(place):
            return os.path.lexists(place)  # it was free when the call was accepted
        bucket, key = aws.split_s3_address(place)
        with suppress(UserError), aws.explained(f"look for {place}"):
            found = self.storage.client.head_object(Bucket=bucket, Key=key)
            return bool(found["Metadata"].get(_MARK) == call.id)
        return False

    def _path(self, call: AsyncCall) -> Path:
        return self.folder / f"{call.id}.json"


@contextmanager
def leased_store(output: str, storage: s3.Storage) -> Iterator[CallStore]:
    """A store for an endpoint that will not come back if it is killed.

    Its calls then get their failures from `sagedock clean`, or from the next with this output.
    """
    with leases.abandoned(wait=False) as found:
        fail_abandoned([each for each in found if each.facts.get("output") == output], storage)
    folder = Path(tempfile.gettempdir(), leases.unique_name()).absolute()
    lease = leases.Lease.take(_LEASE_KIND, folder.name, path=folder, output=output)
    try:
        yield CallStore(folder, storage)
    finally:
        leases.remove_folder(folder)
        lease.release()


def fail_abandoned(found: Iterable[leases.Lease], storage: s3.Storage) -> None:
    """Write a failure for each call that a killed `serve` had accepted and not answered."""
    for lease in (each for each in found if each.kind == _LEASE_KIND):
        store = CallStore(Path(lease.facts["path"]), storage)
        try:
            for call in store.load():
                if not store.remove_if_settled(call):
                    store.fail(call, "The endpoint was killed before it could answer. Call again.")
                    say(f"{call.inference_id}: its endpoint was killed. Wrote {call.failure}")
        except (UserError, OSError) as error:
            say(f"{str(error).rstrip('.')}. To give up those calls, delete {store.folder}.")
        else:
            leases.remove_folder(store.folder)
            lease.release()


def _read(path: Path) -> AsyncCall:
    with suppress(ValueError, TypeError, LookupError):
        fields = dict(json.loads(path.read_bytes()))
        if fields.pop("format") <= FORMAT:
            fields["body"] = base64.b64decode(fields["body"])
            return AsyncCall(**fields)
    raise UserError(f"{path} is damaged, or from a newer sagedock. Upgrade, or delete it.")
