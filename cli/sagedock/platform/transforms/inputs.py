"""The files to transform, in a folder or below an S3 prefix."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from sagedock.platform import media
from sagedock.platform.transforms.settings import TransformJob
from sagedock.storage import s3
from sagedock.wording import option
from sagedock_contract import aws, media_types
from sagedock_contract.errors import UserError

SUFFIX = ".out"
_ANY_TYPE = "application/octet-stream"
# Told that each request has a header, a container would silently drop the first row of each.
_ABOUT_THE_WHOLE_FILE = re.compile(r'header\s*=\s*"?present|charset\s*=\s*"?utf-?(16|32)', re.I)
_DECLARED_HEADER = re.compile(r';\s*header\s*=\s*"?(present|absent)', re.I)


@dataclass(frozen=True)
class Input:
    name: str
    """Its path below the input, which its output keeps."""
    content_type: str
    split: bool
    may_be_gzipped: bool
    """Whether to look for gzip. Compressed bytes may be what a handler wants."""
    fetch: Callable[[Path], Path]
    """Gives the file on disk, downloading to the path that it is passed if it must."""
    refuses_doubt: bool = True
    """Whether a possible header fails it. SageMaker's API has no way to settle that doubt."""

    @property
    def is_csv(self) -> bool:
        return media_types.essence(self.content_type) == media_types.CSV

    @property
    def declared_header(self) -> str | None:
        found = _DECLARED_HEADER.search(self.content_type)
        return found[1].lower() if found else None

    @property
    def is_text(self) -> bool:
        return _is_text(self.content_type)


def find_inputs(job: TransformJob, storage: s3.Storage) -> list[Input]:
    source, output = os.fspath(job.input), os.fspath(job.output)
    is_remote = s3.is_address(source)
    found = _in_s3(source, output, storage) if is_remote else _on_disk(Path(source), output)
    if not found:
        raise UserError(f"There is no file to transform at {source}. Check the path.")
    return [_describe(name, found[name], job) for name in sorted(found)]


def listed_inputs(
    objects: Iterable[s3.S3Object], job: TransformJob, storage: s3.Storage
) -> list[Input]:
    """Describe objects as SageMaker takes them: they need no media type, and none is guessed."""
    job = replace(job, content_type=job.content_type or _ANY_TYPE)
    inputs = (
        _describe(str(name), partial(_download, storage, bucket, key), job)
        for bucket, key, name in objects
    )
    return [replace(each, refuses_doubt=False) for each in inputs]


def _download(storage: s3.Storage, bucket: str, key: str, path: Path) -> Path:
    with aws.explained(f"download s3://{bucket}/{key}"):
        storage.download_file(bucket, key, path)
    return path


def _describe(name: str, fetch: Callable[[Path], Path], job: TransformJob) -> Input:
    content_type = job.content_type or media.by_name(re.sub(r"(?i)\.gz$", "", name))
    if content_type is None:
        raise UserError(
            f"Cannot tell the media type of {name}. Name it with {option('content_type')}, "
            "or move the file away if it is not an input."
        )
    split = job.split == "line" if job.split else _is_text(content_type)
    if job.skip_lines and not split:
        raise UserError(
            f"{name} is sent whole, so no line can be skipped. Add {option('split', 'line')}."
        )
    if split and (found := _ABOUT_THE_WHOLE_FILE.search(content_type)):
        raise UserError(
            f"{found[0]!r} would not be true of each request once {name} is split. Leave it out: "
            f"{option('header', 'present')} marks a header, {option('skip_lines', 1)} drops it, "
            "and a byte order mark shows the encoding."
        )
    essence = media_types.essence(content_type)
    if job.processes_data:
        _require_processable(name, essence, split, job)
    is_textual = split or essence.startswith(("text/", media_types.JSON)) or _is_text(essence)
    return Input(name, content_type, split, is_textual or not job.content_type, fetch)


def _require_processable(name: str, essence: str, split: bool, job: TransformJob) -> None:
    formats = (
        [media_types.CSV]
        if essence == media_types.CSV
        else [media_types.JSON, *media_types.JSON_LINES_TYPES]
    )
    if essence not in formats:
        raise UserError(f"{name} is {essence}, but filters and joins need CSV, JSON or JSON Lines.")
    if not split and essence != media_types.JSON:
        raise UserError(
            f"Filters and joins work on each line of {name}. Use {option('split', 'line')}."
        )
    if job.rewrites_answers and media_types.essence(job.accept or essence) not in formats:
        raise UserError(
            f"The answers must be in the format of {name}. Use {option('accept', essence)}."
        )


def _on_disk(source: Path, output: str) -> dict[str, Callable[[Path], Path]]:
    if not source.is_dir():
        return {source.name: partial(_in_place, source)} if source.exists() else {}
    source, outputs = source.resolve(), Path(output).resolve()
    return {
        str(path.relative_to(source)): partial(_in_place, path)
        for path in _walk(source, frozenset())
        if not (path.name.endswith(SUFFIX) and path.is_relative_to(outputs))
        or not outputs.is_relative_to(source)
    }


def _walk(folder: Path, above: frozenset[Path]) -> list[Path]:
    """List the files. Unlike os.walk, this follows links, and fails on what it cannot read."""
    if (real := folder.resolve()) in above:
        return []
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return [
        file
        for path in visible
        for file in (_walk(path, above | {real}) if path.is_dir() else [path])
    ]


def _in_place(path: Path, _: Path) -> Path:
    if not path.is_file():
        raise UserError("It is not a regular file. Save its contents as one.")
    return path


def _in_s3(address: str, output: str, storage: s3.Storage) -> dict[str, Callable[[Path], Path]]:
    bucket, _ = aws.split_s3_address(address)
    outputs = f"{output.rstrip('/')}/"
    outputs_are_inside = outputs.startswith(address)

    def wanted(key: str, name: PurePosixPath) -> bool:
        ours = key.endswith(SUFFIX) and f"s3://{bucket}/{key}".startswith(outputs)
        return not (ours and outputs_are_inside) and not any(p[0] == "." for p in name.parts)

    with aws.explained(f"list {address}"):
        listed = aws.list_objects(storage.client, address, as_prefix=True)
        keys: dict[str, str] = {}
        for key, name in listed:
            if wanted(key, name) and keys.setdefault(str(name), key) != key:
                raise UserError(
                    f"{keys[str(name)]} and {key} would both be answered in {name}{SUFFIX}. "
                    "For the folder alone, end the address with a slash."
                )
    return {name: partial(_download, storage, bucket, key) for name, key in keys.items()}


def _is_text(content_type: str) -> bool:
    return media_types.essence(content_type) in (media_types.CSV, *media_types.JSON_LINES_TYPES)
