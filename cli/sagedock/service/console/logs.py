"""Pages of the log of a job, an endpoint or a function's invocation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sagedock.service.console import terminal
from sagedock.service.console.listing import whole_number
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.functions.invocation import INVOCATION
from sagedock.service.sagemaker.hosting.endpoints import log_group
from sagedock.service.state.logs import LATEST, Logs
from sagedock.service.state.records import Record, RecordKind

LOGGED: tuple[RecordKind[Any], ...] = (
    kinds.TRAINING,
    kinds.PROCESSING,
    kinds.TRANSFORM,
    kinds.ENDPOINT,
    INVOCATION,
)
_PAGE_LINES, _END_LINES = 2000, 200


class LogPage(NamedTuple):
    lines: list[terminal.ShownLine]
    streams: dict[str, str]
    """The short name of each of the log's streams."""
    earlier: int | None
    later: int | None
    """The times at which the page before ends and the page after starts, if there are any."""


def end_of_log(logs: Logs, kind: RecordKind[Any], record: Record) -> LogPage:
    return log_page(logs, kind, record, {"until": str(LATEST)}, _END_LINES)


def log_page(
    logs: Logs,
    kind: RecordKind[Any],
    record: Record,
    query: Mapping[str, str],
    size: int = _PAGE_LINES,
) -> LogPage:
    """The lines `from` a time or `until` one, of one `stream` or of all."""
    group, prefix = _place(kind, kind.name_of(record), record)
    streams = logs.streams(group, prefix)
    chosen = [each for each in streams if query.get("stream") in (None, each[0])]
    lines, _ = logs.read(
        group,
        [name for name, *_ in chosen],
        size,
        first=whole_number(query, "from", 0),
        last=whole_number(query, "until", LATEST),
        from_end="until" in query,
    )
    times = [at for _, *ends in chosen for at in ends if at]
    # A job's streams end with the time at which it was created.
    suffix = f"-{record['CreationTime']:.0f}"
    return LogPage(
        terminal.render(lines),
        {name: name.removeprefix(prefix).removesuffix(suffix) for name, *_ in streams},
        lines[0].at - 1 if lines and any(at < lines[0].at for at in times) else None,
        lines[-1].at + 1 if lines and any(at > lines[-1].at for at in times) else None,
    )


def _place(kind: RecordKind[Any], name: str, record: Record) -> tuple[str, str]:
    """The log group, and the prefix of the streams."""
    if kind is INVOCATION:
        return record["LogGroup"], record["LogStream"]
    if kind is kinds.ENDPOINT:
        return log_group(name), ""
    return f"/aws/sagemaker/{kind.name}s", f"{name}/"
