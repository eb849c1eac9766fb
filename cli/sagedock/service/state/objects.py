"""S3's buckets and objects. Keys are in the database, and bodies in files with generated names.

A body is a list of blobs that never change, so completing a multipart upload copies nothing.
"""

import hashlib
import json
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sagedock.service.errors import ServiceError
from sagedock.service.state.database import Database

CHUNK_BYTES = 1 << 20
SMALLEST_PART = 5 * 2**20
_LONGEST_KEY = 1024
_BEYOND = b"\xff"  # no UTF-8 text holds it


class Blob(NamedTuple):
    name: str
    size: int
    etag: str


class UploadPart(NamedTuple):
    blob: Blob
    checksums: dict[str, str]
    """By algorithm."""


class StoredObject(NamedTuple):
    size: int
    etag: str
    modified: float
    headers: dict[str, str]
    blobs: list[Blob]

    @property
    def has_parts(self) -> bool:
        """Whether a multipart upload made it, which its ETag tells."""
        return "-" in self.etag


class Listed(NamedTuple):
    key: str
    size: int = 0
    etag: str = ""
    """Empty for a prefix that stands for several keys."""
    modified: float = 0


Condition = Callable[[StoredObject | None], object]
"""Given what the key now holds, it raises if the write must not happen."""


class Objects:
    def __init__(self, database: Database) -> None:
        self._query, self._transaction = database.query, database.transaction
        self._reading, self._require_room = database.reading, database.require_room
        self._folder = database.home / "objects"
        self._folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._readers: Counter[str] = Counter()
        self._discarded: set[str] = set()

    def buckets(self) -> list[tuple[str, float]]:
        return self._query("SELECT name, created FROM buckets ORDER BY name")

    def region_of(self, bucket: str) -> str:
        for (region,) in self._query("SELECT region FROM buckets WHERE name = ?", bucket):
            return str(region)
        raise ServiceError("NoSuchBucket", f"The bucket {bucket[:100]!r} does not exist.", 404)

    def create_bucket(self, bucket: str, region: str) -> None:
        with self._transaction():
            if bucket not in dict(self.buckets()):
                self._query("INSERT INTO buckets VALUES (?, ?, ?)", bucket, region, time.time())
            elif region != "us-east-1":  # there alone, S3 lets the owner ask again
                raise ServiceError("BucketAlreadyOwnedByYou", f"You own {bucket} already.", 409)

    def delete_bucket(self, bucket: str) -> None:
        with self._transaction():
            if self.list_keys(bucket, limit=1)[0]:
                raise ServiceError("BucketNotEmpty", f"{bucket} holds objects. Delete them.", 409)
            self._query("DELETE FROM buckets WHERE name = ?", bucket)
        for upload, key, _ in self.uploads(bucket):
            self.abort_upload(bucket, key, upload)

    def write(self, chunks: Iterable[bytes]) -> Blob:
        """Store a body. Pass it to `put` or `put_part`, which discard it if they fail."""
        self._require_room()
        name, digest = uuid.uuid4().hex, hashlib.md5(usedforsecurity=False)
        with self._discarding_on_error([name]), (self._folder / name).open("xb") as file:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
            file.flush()
            os.fsync(file.fileno())
            return Blob(name, file.tell(), digest.hexdigest())

    def put(
        self,
        bucket: str,
        key: str,
        blob: Blob,
        headers: dict[str, str],
        condition: Condition | None = None,
    ) -> StoredObject:
        stored = StoredObject(blob.size, blob.etag, time.time(), headers, [blob])
        with self._discarding_on_error([blob.name]), self._transaction():
            replaced = self._store(bucket, key, stored, condition)
        self._discard(replaced)
        return stored

    @contextmanager
    def reading(self, bucket: str, key: str) -> Iterator[StoredObject]:
        """Find an object, and keep its body readable meanwhile, even if it is replaced."""
        with self._transaction():
            if not (found := self._find(bucket, key)):
                raise no_such_key()
            names = Counter(blob.name for blob in found.blobs)
            with self._lock:
                self._readers += names
        try:
            yield found
        finally:
            with self._lock:
                self._readers -= names
            self._discard([])

    def chunks(self, found: StoredObject, span: range | None = None) -> Iterator[bytes]:
        start, stop = (span.start, span.stop) if span is not None else (0, found.size)
        for blob in found.blobs:
            if start < blob.size and stop > 0:
                with (self._folder / blob.name).open("rb") as file:
                    left = min(stop, blob.size) - file.seek(max(start, 0))
                    while left:
                        if not (chunk := file.read(min(left, CHUNK_BYTES))):
                            raise OSError(f"{file.name} is shorter than when it was stored")
                        left -= len(chunk)
                        yield chunk
            start, stop = start - blob.size, stop - blob.size

    def change_headers(
        self, bucket: str, key: str, change: Callable[[dict[str, str]], dict[str, str]]
    ) -> None:
        with self._transaction():
            if not (found := self._find(bucket, key)):
                raise no_such_key()
            self._store(bucket, key, found._replace(headers=change(found.headers)), None)

    def delete(
        self, bucket: str, wanted: Sequence[tuple[str, Condition]]
    ) -> list[ServiceError | None]:
        """Delete each key whose condition holds, and return what each condition raised."""
        names: list[str] = []
        errors: list[ServiceError | None] = []
        with self._transaction():
            for key, condition in wanted:
                found = self._find(bucket, key)
                try:
                    condition(found)
                except ServiceError as error:
                    errors.append(error)
                    continue
                errors.append(None)
                names += [blob.name for blob in found.blobs] if found else []
                self._query("DELETE FROM objects WHERE (bucket, key) = (?, ?)", bucket, _key(key))
        self._discard(names)
        return errors

    def list_keys(
        self, bucket: str, prefix: str = "", delimiter: str = "", after: str = "", limit: int = 1000
    ) -> tuple[list[Listed], bool]:
        """A page in byte order, and whether more follow. It skips over what a prefix stands for."""
        found: list[Listed] = []
        start: bytes | None = max(prefix.encode(), after.encode() + b"\0")
        with self._reading() as connection:
            self.region_of(bucket)
            while start is not None and len(found) <= limit:
                rows = connection.execute(
                    "SELECT key, size, etag, modified FROM objects"
                    " WHERE bucket = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?",
                    (bucket, start, prefix.encode() + _BEYOND, limit + 1 - len(found)),
                )
                start = None
                for raw, *facts in rows:
                    key = raw.decode()
                    if not delimiter or (end := key.find(delimiter, len(prefix))) < 0:
                        found.append(Listed(key, *facts))
                        continue
                    if (common := key[: end + len(delimiter)]) > after:
                        found.append(Listed(common))
                    start = common.encode() + _BEYOND
                    break
        return found[:limit], 0 < limit < len(found)

    def start_upload(self, bucket: str, key: str, headers: dict[str, str]) -> str:
        upload = f"{time.time_ns():016x}{uuid.uuid4().hex}"  # so that ids sort by age
        self.region_of(bucket)
        values = (upload, bucket, _key(key), json.dumps(headers), time.time())
        self._query("INSERT INTO uploads VALUES (?, ?, ?, ?, ?)", *values)
        return upload

    def uploads(self, bucket: str) -> list[tuple[str, str, float]]:
        """The id, key and start of each that is unfinished, by key and then by id."""
        rows = self._query(
            "SELECT id, key, started FROM uploads WHERE bucket = ? ORDER BY key, id", bucket
        )
        return [(upload, key.decode(), started) for upload, key, started in rows]

    def upload_headers(self, bucket: str, key: str, upload: str) -> dict[str, str]:
        for (headers,) in self._query(
            "SELECT headers FROM uploads WHERE (id, bucket, key) = (?, ?, ?)",
            upload,
            bucket,
            _key(key),
        ):
            return dict(json.loads(headers))
        raise ServiceError("NoSuchUpload", "The upload has ended, or never began.", 404)

    def parts(self, upload: str) -> dict[int, UploadPart]:
        """By number, in order."""
        rows = self._query(
            "SELECT number, blob, size, etag, checksums FROM parts"
            " WHERE upload = ? ORDER BY number",
            upload,
        )
        return {number: UploadPart(Blob(*blob), json.loads(sums)) for number, *blob, sums in rows}

    def put_part(self, bucket: str, key: str, upload: str, number: int, part: UploadPart) -> None:
        with self._discarding_on_error([part.blob.name]), self._transaction():
            self.upload_headers(bucket, key, upload)
            replaced = self._query(
                "SELECT blob FROM parts WHERE (upload, number) = (?, ?)", upload, number
            )
            row = (upload, number, *part.blob, json.dumps(part.checksums))
            self._query("REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?)", *row)
        self._discard(name for (name,) in replaced)

    def complete_upload(
        self,
        bucket: str,
        key: str,
        upload: str,
        chosen: Sequence[tuple[int, str]],
        finish: Callable[[dict[str, str], list[UploadPart]], dict[str, str]],
        condition: Condition,
    ) -> StoredObject:
        """Make an object of parts. `chosen` holds the number and ETag of each.

        `finish` turns the upload's headers and those parts into the object's headers, or raises.
        """
        with self._transaction():
            headers, parts = self.upload_headers(bucket, key, upload), self._end_upload(upload)
            numbers = [number for number, _ in chosen]
            if numbers != sorted(set(numbers)):
                raise ServiceError("InvalidPartOrder", "List the parts in ascending order.")
            etags = {(number, part.blob.etag) for number, part in parts.items()}
            if not chosen or not etags.issuperset(chosen):
                raise ServiceError("InvalidPart", "A part is missing, or has another ETag.")
            used = [parts.pop(number) for number in numbers]
            blobs = [part.blob for part in used]
            if any(blob.size < SMALLEST_PART for blob in blobs[:-1]):
                raise ServiceError("EntityTooSmall", "Every part but the last needs 5 MiB.")
            digests = bytes.fromhex("".join(blob.etag for blob in blobs))
            etag = f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(blobs)}"
            stored = StoredObject(
                sum(blob.size for blob in blobs), etag, time.time(), finish(headers, used), blobs
            )
            replaced = self._store(bucket, key, stored, condition)
        self._discard([*replaced, *(part.blob.name for part in parts.values())])
        return stored

    def abort_upload(self, bucket: str, key: str, upload: str) -> None:
        with self._transaction():
            self.upload_headers(bucket, key, upload)
            parts = self._end_upload(upload)
        self._discard(part.blob.name for part in parts.values())

    def sweep(self, before: float) -> None:
        """Remove the blobs that a killed service had not yet recorded, or not yet removed."""
        older = {each.name for each in self._folder.iterdir() if _is_older(each, before)}
        used = self._query(
            "SELECT blob FROM parts UNION ALL"
            " SELECT json_extract(value, '$[0]') FROM objects, json_each(blobs)"
        )
        self._discard(older - {name for (name,) in used})

    def _find(self, bucket: str, key: str) -> StoredObject | None:
        for size, etag, modified, headers, blobs in self._query(
            "SELECT size, etag, modified, headers, blobs FROM objects WHERE (bucket, key) = (?, ?)",
            bucket,
            _key(key),
        ):
            parts = [Blob(*each) for each in json.loads(blobs)]
            return StoredObject(size, etag, modified, json.loads(headers), parts)
        self.region_of(bucket)
        return None

    def _store(
        self, bucket: str, key: str, new: StoredObject, condition: Condition | None
    ) -> list[str]:
        """Record the object, and return the blobs that are no longer needed."""
        old = self._find(bucket, key)
        if condition:
            condition(old)
        row = (bucket, _key(key), *new[:3], json.dumps(new.headers), json.dumps(new.blobs))
        self._query("REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        return [blob.name for blob in old.blobs] if old else []

    def _end_upload(self, upload: str) -> dict[int, UploadPart]:
        parts = self.parts(upload)
        self._query("DELETE FROM parts WHERE upload = ?", upload)
        self._query("DELETE FROM uploads WHERE id = ?", upload)
        return parts

    @contextmanager
    def _discarding_on_error(self, names: list[str]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._discard(names)
            raise

    def _discard(self, names: Iterable[str]) -> None:
        """Remove blobs. One that is being read goes when its last reader has finished."""
        with self._lock:
            self._discarded.update(names)
            unread = self._discarded - self._readers.keys()
            self._discarded -= unread
        for name in unread:
            (self._folder / name).unlink(missing_ok=True)


def no_such_key() -> ServiceError:
    return ServiceError("NoSuchKey", "The specified key does not exist.", 404)


def _key(key: str) -> bytes:
    if len(encoded := key.encode()) > _LONGEST_KEY:
        raise ServiceError("KeyTooLongError", f"A key may have {_LONGEST_KEY} bytes. Shorten it.")
    return encoded


def _is_older(path: os.PathLike[str], moment: float) -> bool:
    try:
        return os.stat(path).st_mtime < moment
    except FileNotFoundError:
        return False
