"""Data capture: a sample of an endpoint's requests and answers, as SageMaker's files in S3."""

import base64
import json
import random
import tempfile
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from sagedock.cancellation import cancelled_by
from sagedock.events import start_thread
from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.spec import CaptureSpec
from sagedock.storage.s3 import Storage
from sagedock_contract import aws, media_types
from sagedock_contract.errors import UserError

MAX_HELD_BYTES = 128 * 2**20
WRITE_SECONDS = 2
RETRY_SECONDS = 10
# What an event holds beside its bodies, so that empty ones are bounded too.
_EVENT_BYTES = 4096


class HttpMessage(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


class _Event(NamedTuple):
    at: datetime
    received: Mapping[str, str]
    messages: dict[str, HttpMessage]
    """By mode."""

    @property
    def size(self) -> int:
        return _EVENT_BYTES + sum(len(each.body) for each in self.messages.values())


class Capture:
    """One variant's capture. Inside `with`, a thread encodes and stores what `offer` takes."""

    def __init__(self, spec: CaptureSpec, storage: Storage, report: Callable[[str], None]) -> None:
        self._spec, self._storage, self._report = spec, storage, report
        self._lock, self._ending = threading.Lock(), threading.Event()
        self._hours: dict[str, list[_Event]] = defaultdict(list)
        self._held = self._skipped = 0

    def __enter__(self) -> Self:
        self._thread = start_thread(self._keep_writing)
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()

    def offer(self, request: HttpMessage, answer: HttpMessage) -> None:
        """Keep an invocation, if it is sampled and there is room. This never waits or raises."""
        if random.random() * 100 >= self._spec.percentage:
            return
        both = {"Input": request, "Output": answer}
        kept = {mode: each for mode, each in both.items() if mode in self._spec.modes}
        event = _Event(datetime.now(UTC), request.headers, kept)
        with self._lock:
            if self._held + event.size > MAX_HELD_BYTES:
                self._skipped += 1
            else:
                self._held += event.size
                self._hours[f"{event.at:%Y/%m/%d/%H}"].append(event)

    def _keep_writing(self) -> None:
        pause, is_last = WRITE_SECONDS, False
        # The endpoint's stop must not cancel the last upload.
        with cancelled_by(threading.Event()):
            while not is_last:
                is_last, pause = self._ending.wait(pause), WRITE_SECONDS
                try:
                    self._write()
                except (UserError, OSError) as error:
                    count, pause = sum(map(len, self._waiting().values())), RETRY_SECONDS
                    fate = "are lost" if is_last else "wait in memory"
                    self._report(f"{count:,} captured invocations {fate}: {error}")
                with self._lock:
                    skipped, self._skipped = self._skipped, 0
                if skipped:
                    self._report(
                        f"{skipped:,} invocations were not captured, since too many wait to be "
                        "stored. Lower InitialSamplingPercentage."
                    )

    def _waiting(self) -> dict[str, list[_Event]]:
        with self._lock:
            return {hour: list(events) for hour, events in self._hours.items()}

    def _write(self) -> None:
        for hour, events in self._waiting().items():
            self._upload(hour, events)
            with self._lock:
                self._held -= sum(each.size for each in events)
                del self._hours[hour][: len(events)]
                if not self._hours[hour]:
                    del self._hours[hour]

    def _upload(self, hour: str, events: list[_Event]) -> None:
        bucket, prefix = aws.split_s3_folder(self._spec.destination)
        first = events[0].at
        key = f"{prefix}{hour}/{first:%M-%S}-{first.microsecond // 1000:03}-{uuid.uuid4()}.jsonl"
        with tempfile.NamedTemporaryFile("w") as file, aws.explained(f"upload to {bucket}"):
            for event in events:
                file.write(json.dumps(self._record(event), separators=(",", ":")) + "\n")
            file.flush()
            self._storage.upload_file(Path(file.name), bucket, key)

    def _record(self, event: _Event) -> dict[str, object]:
        metadata: dict[str, object] = {"eventId": str(uuid.uuid4())}
        if attributes := event.received.get(headers.CUSTOM_ATTRIBUTES):
            metadata["customAttributes"] = [attributes]
        if inference_id := event.received.get(headers.INFERENCE_ID):
            metadata["inferenceId"] = inference_id
        metadata["inferenceTime"] = f"{event.at:%Y-%m-%dT%H:%M:%SZ}"
        data = {f"endpoint{mode}": self._part(mode, each) for mode, each in event.messages.items()}
        return {"captureData": data, "eventMetadata": metadata, "eventVersion": "0"}

    def _part(self, mode: str, message: HttpMessage) -> dict[str, str]:
        content_type = message.headers.get("Content-Type", "")
        part = {"observedContentType": content_type, "mode": mode.upper()}
        for encoding, types in (("CSV", self._spec.csv_types), ("JSON", self._spec.json_types)):
            if _is_among(content_type, types):
                with suppress(UnicodeDecodeError):
                    return part | {"data": message.body.decode(), "encoding": encoding}
        return part | {"data": base64.b64encode(message.body).decode(), "encoding": "BASE64"}


def _is_among(content_type: str, types: Iterable[str]) -> bool:
    return media_types.essence(content_type) in map(media_types.essence, types)
