"""CloudWatch's calls that read logs and metrics, and delete logs."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from aiohttp import web

from sagedock.service.account import Account, by_name
from sagedock.service.errors import ServiceError, unsupported
from sagedock.service.protocol import rules, xml
from sagedock.service.state.logs import LATEST, Line
from sagedock.service.state.records import Record, bad_token, page_of

_MILLISECOND = 10**6
_PAGE_LINES = 10_000
_NAMESPACE = "/aws/sagemaker/TrainingJobs"
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "SampleCount": len,
    "Average": statistics.fmean,
    "Sum": sum,
    "Minimum": min,
    "Maximum": max,
}


def describe_log_groups(account: Account, request: Record) -> Record:
    names = account.logs.groups(request.get("logGroupNamePrefix", ""))
    names = [name for name in names if request.get("logGroupNamePattern", "") in name]
    return _page([{"logGroupName": name} for name in names], request, "logGroups")


def describe_log_streams(account: Account, request: Record) -> Record:
    streams = _streams(account, request)
    if request.get("orderBy") == "LastEventTime":
        streams.sort(key=lambda stream: stream[2] or 0)
    described = [
        {
            "logStreamName": name,
            "creationTime": first and first // _MILLISECOND,
            "firstEventTimestamp": first and first // _MILLISECOND,
            "lastEventTimestamp": last and last // _MILLISECOND,
        }
        for name, first, last in streams[:: -1 if request.get("descending") else 1]
    ]
    return _page(described, request, "logStreams")


def get_log_events(account: Account, request: Record) -> Record:
    stream, is_backward = _stream(account, request), not request.get("startFromHead")
    lines, first, last, _ = _read(account, request, [stream], is_backward)
    # At either end a token comes back unchanged, which is how clients know to stop.
    return {
        "events": list(map(_event, lines)),
        "nextForwardToken": f"f/{lines[-1].at + 1 if lines else first}",
        "nextBackwardToken": f"b/{lines[0].at - 1 if lines else last}",
    }


def filter_log_events(account: Account, request: Record) -> Record:
    names = [name for name, *_ in _streams(account, request)]
    names = [name for name in names if name in request.get("logStreamNames", [name])]
    direction = request.get("nextToken", "f" if request.get("startFromHead", True) else "b")[0]
    step = -1 if direction == "b" else 1
    lines, _, _, has_more = _read(account, request, names, is_backward=step < 0)
    lines = lines[::step]
    token = f"{direction}/{lines[-1].at + step}" if has_more else None
    return {"events": list(map(_event, lines)), "nextToken": token}


def delete_log_group(account: Account, request: Record) -> Record:
    account.logs.delete(_group(account, request))
    return {}


def delete_log_stream(account: Account, request: Record) -> Record:
    account.logs.delete(_group(account, request), _stream(account, request))
    return {}


def get_metric_statistics(account: Account, request: Record) -> Record:
    dimensions = {each["Name"]: each["Value"] for each in request.get("Dimensions", [])}
    if request["Namespace"] != _NAMESPACE or "TrainingJobName" not in dimensions:
        raise unsupported(f"metrics other than those of a TrainingJobName in {_NAMESPACE}")
    # CloudWatch rounds the start down to a minute.
    start, period = request["StartTime"] // 60 * 60, request["Period"]
    count = math.ceil((request["EndTime"] - request["StartTime"]) / period)
    rules.check("statistics", request | {"periods": count, "odd_seconds": period % 60})
    periods: dict[float, list[float]] = defaultdict(list)
    for at, host, value in account.logs.readings(
        dimensions["TrainingJobName"], request["MetricName"]
    ):
        if start <= at < request["EndTime"] and host == dimensions.get("Host", host):
            periods[start + (at - start) // period * period].append(value)
    points = [
        {"Timestamp": at, "Unit": "None"}
        | {name: _STATISTICS[name](values) for name in request.get("Statistics", [])}
        for at, values in periods.items()
        if request.get("Unit", "None") == "None"
    ]
    return {"Label": request["MetricName"], "Datapoints": points}


def answer_form(account: Account, form: Mapping[str, str]) -> web.Response:
    """Answer a call that came as a form, as botocore sent CloudWatch's until late in 2025."""
    if (action := form.get("Action", "")) != "GetMetricStatistics":
        raise unsupported(f"the operation {action[:100]}")
    request: Record = {k: v for k, v in form.items() if k not in ("Action", "Version")}
    listed = {key: request.pop(key) for key in form if ".member." in key}
    request["Statistics"] = [v for k, v in listed.items() if k.startswith("Statistics.")]
    request["ExtendedStatistics"] = [v for k, v in listed.items() if k.startswith("Ext")] or None
    request["Dimensions"] = [
        {"Name": name, "Value": listed.get(key.replace(".Name", ".Value"))}
        for key, name in listed.items()
        if key.endswith(".Name")
    ]
    with suppress(KeyError, ValueError):  # the call names what is wrong
        request["Period"] = int(form["Period"])
        for key in ("StartTime", "EndTime"):
            request[key] = datetime.fromisoformat(form[key]).timestamp()
    result = account.call(action, request, "cloudwatch")
    points = [
        each | {"Timestamp": xml.timestamp(each["Timestamp"])} for each in result["Datapoints"]
    ]
    result["Datapoints"] = {"member": points}
    return xml.response(f"{action}Response", {f"{action}Result": result})


def _group(account: Account, request: Record) -> str:
    group: str = request.get("logGroupName", "")
    if group not in account.logs.groups(group):
        raise ServiceError("ResourceNotFoundException", "The specified log group does not exist.")
    return group


def _stream(account: Account, request: Record) -> str:
    group, stream = request.get("logGroupName", ""), request["logStreamName"]
    if stream not in (name for name, *_ in account.logs.streams(group, stream)):
        raise ServiceError("ResourceNotFoundException", "The specified log stream does not exist.")
    return str(stream)


def _streams(account: Account, request: Record) -> list[tuple[str, int | None, int | None]]:
    return account.logs.streams(_group(account, request), request.get("logStreamNamePrefix", ""))


def _read(
    account: Account, request: Record, streams: list[str], is_backward: bool
) -> tuple[list[Line], int, int, bool]:
    """A page, the span of time in which it was sought, and whether that holds more."""
    first = min(request.get("startTime", 0) * _MILLISECOND, LATEST)
    last = min(request["endTime"] * _MILLISECOND - 1, LATEST) if "endTime" in request else LATEST
    if "nextToken" in request:
        if not (token := re.fullmatch(r"([fb])/([0-9]{1,19})", request["nextToken"])):
            raise bad_token()
        if is_backward := token[1] == "b":
            last = min(last, int(token[2]))
        else:
            first = max(first, int(token[2]))
    group, limit = request["logGroupName"], request.get("limit", _PAGE_LINES)
    lines, has_more = account.logs.read(
        group, streams, limit, first=first, last=last, from_end=is_backward
    )
    return lines, first, max(last, 0), has_more


def _event(line: Line) -> Record:
    at = line.at // _MILLISECOND
    named = {"eventId": str(line.at), "logStreamName": line.stream}
    return {"timestamp": at, "ingestionTime": at, "message": line.message, **named}


def _page(items: list[Any], request: Record, key: str) -> Record:
    paging = {"NextToken": request.get("nextToken", "0"), "MaxResults": request.get("limit", 50)}
    page = page_of(items, paging, key)
    return {key: page[key], "nextToken": page["NextToken"]}


LOGS = by_name(
    describe_log_groups,
    describe_log_streams,
    get_log_events,
    filter_log_events,
    delete_log_group,
    delete_log_stream,
)
METRICS = by_name(get_metric_statistics)
