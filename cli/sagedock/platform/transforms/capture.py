"""Data capture for a transform: manifests of its files, and an inference id for each answer."""

import json
import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from sagedock.platform.transforms.records import UNDECODABLE
from sagedock.storage.s3 import S3Object, Storage
from sagedock_contract import aws, media_types, tables
from sagedock_contract.errors import UserError


def write_manifest(
    objects: Sequence[S3Object], folder: str, started: datetime, storage: Storage, scratch: Path
) -> None:
    """List objects of one bucket, in a file below the s3:// folder and the job's first hour."""
    starts = [each.key.removesuffix(str(each.name)) for each in objects]
    shared = os.path.commonprefix(starts)  # noqa: RUF071 (keys are text, and must not be normalized)
    prefix = shared[: shared.rfind("/") + 1]
    names = (each.key.removeprefix(prefix) for each in objects)
    draft = scratch / f"{uuid.uuid4()}.json"
    draft.write_text(json.dumps([{"prefix": f"s3://{objects[0].bucket}/{prefix}"}, *names]))
    address = f"{folder}/{started:%Y/%m/%d/%H}/{draft.name}"
    with aws.explained(f"upload to {address}"):
        storage.upload_file(draft, *aws.split_s3_address(address))


def add_inference_ids(
    answer: IO[bytes], content_type: str, started: datetime, output: IO[bytes]
) -> None:
    """Copy each record to a line of the output, with a new id and the time of the job's start."""
    essence, time = media_types.essence(content_type), f"{started:%Y-%m-%dT%H:%M:%SZ}"
    if essence == media_types.CSV:
        lines = (f"{row},{uuid.uuid4()},{time}" for row in _csv_rows(answer))
    elif essence in (media_types.JSON, *media_types.JSON_LINES_TYPES):
        lines = (_identified(value, time) for value in _json_values(answer))
    else:
        raise UserError(
            f"GenerateInferenceId needs answers in CSV, JSON or JSON Lines, not {content_type!r}. "
            "Set Accept."
        )
    output.writelines(f"{line}\n".encode(errors=UNDECODABLE) for line in lines)


def _csv_rows(answer: IO[bytes]) -> Iterator[str]:
    try:
        for row in tables.rows((line.decode(errors=UNDECODABLE) for line in answer), ","):
            yield row.text.rstrip("\r\n")
    except tables.TableError as error:
        raise UserError(f"The answer is not CSV. In it, {error}") from None


def _json_values(answer: IO[bytes]) -> Iterator[Any]:
    try:
        try:
            first = json.loads(answer.readline())
        except ValueError:  # one value may take several lines
            answer.seek(0)
            yield from map(json.loads, filter(None, [answer.read().strip()]))
        else:
            yield first
            yield from (json.loads(line) for line in answer if line.strip())
    except (ValueError, RecursionError) as error:
        raise UserError(f"The answer is not JSON ({error}), so it cannot take an id.") from None


def _identified(value: Any, time: str) -> str:
    record = value if isinstance(value, dict) else {"SageMakerOutput": value}
    added = {"SageMakerInferenceId": str(uuid.uuid4()), "SageMakerInferenceTime": time}
    return json.dumps(record | added)
