"""Lambda's protocol, which names an operation by its method and path, and Invoke."""

import asyncio
import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from sagedock.events import ThreadPool
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import ServiceError, unsupported
from sagedock.service.protocol import shapes
from sagedock.service.sagemaker.functions import store
from sagedock.service.sagemaker.functions.invocation import (
    INVOCATION,
    LARGEST_PAYLOAD,
    FunctionInvocation,
    InvocationState,
)
from sagedock.service.state.records import Record
from sagedock_contract.json_files import exceeds_depth

LARGEST_REQUEST = 70_167_211
"""Lambda's limit, which allows a zip of 50 MiB in base64."""
_MOST_AT_ONCE = 16
_TAIL_BYTES = 4096


async def answer(account: Account, request: web.Request, body: bytes) -> web.Response:
    # A thread for each, since a function may call the service while its caller waits.
    thread = ThreadPool(1)
    try:
        return await asyncio.wrap_future(thread.submit(_answer, account, request, body))
    finally:
        thread.shutdown(wait=False)


def invoke(account: Account, request: Record) -> Record:
    function, mode = store.find(account, request["FunctionName"]), request.get("InvocationType")
    if len(request["Payload"]) > LARGEST_PAYLOAD:
        message = f"Request must be smaller than {LARGEST_PAYLOAD} bytes. Pass an address in S3."
        raise ServiceError("RequestEntityTooLargeException", message, 413)
    state = InvocationState(
        function=function, event=_parsed(request["Payload"]), is_awaited=mode != "Event"
    )
    if mode == "DryRun":
        return {"StatusCode": 204}
    if len(account.records.with_status(INVOCATION, "InProgress")) >= _MOST_AT_ONCE:
        message = f"Rate Exceeded. At most {_MOST_AT_ONCE} functions run at once here."
        raise ServiceError("TooManyRequestsException", message, 429)
    invocation = FunctionInvocation.begin(account, state)
    if not state.is_awaited:
        return {"StatusCode": 202}
    invocation.wait()
    record, payload = invocation.record, invocation.state.answer
    account.records.delete(INVOCATION, invocation.arn)
    if (failure := record.get("FailureReason")) and payload == "null":  # it never ran
        payload = json.dumps({"errorMessage": failure, "errorType": "Runtime.Unknown"})
    return {
        "StatusCode": 200,
        "Payload": payload,
        "ExecutedVersion": function["Version"],
        "FunctionError": failure and "Unhandled",
        "LogResult": _tail(account, record) if request.get("LogType") == "Tail" else None,
    }


def _tail(account: Account, record: Record) -> str:
    stream = [record["LogStream"]]
    lines, _ = account.logs.read(record["LogGroup"], stream, _TAIL_BYTES, from_end=True)
    text = "".join(f"{line.message}\n" for line in lines)
    return base64.b64encode(text.encode()[-_TAIL_BYTES:]).decode()


def _answer(account: Account, request: web.Request, body: bytes) -> web.Response:
    operation, in_path = _route(request)
    if operation.name not in OPERATIONS:
        raise unsupported(f"the operation {operation.name} of lambda")
    given = {"Payload": body} if operation.name == "Invoke" else _parsed(body)
    places: dict[str, Mapping[str, str]] = {
        "uri": in_path,
        "querystring": request.query,
        "header": request.headers,
    }
    members = _outside_body(operation.input_shape).items()
    more = {name: places[place][key] for name, (place, key) in members if key in places[place]}
    if qualifier := more.pop("Qualifier", None):
        more["FunctionName"] += f":{qualifier}"
    result = account.call(
        operation.name, given | more if isinstance(given, dict) else given, "lambda"
    )
    status = result.pop("StatusCode", operation.http["responseCode"])
    if operation.name != "Invoke":
        return web.json_response(result, status=status)
    outside = _outside_body(operation.output_shape)
    headers = {key: result[name] for name, (_, key) in outside.items() if name in result}
    return web.Response(text=result.get("Payload"), status=status, headers=headers)


def _route(request: web.Request) -> tuple[Any, dict[str, str]]:
    """The operation in botocore's model, and the members that the path holds."""
    model = shapes.model_of("lambda")
    for operation in map(model.operation_model, model.operation_names):
        path, _, query = operation.http["requestUri"].partition("?")
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)
        match = re.fullmatch(f"{pattern.rstrip('/')}/?", request.path)
        if match and operation.http["method"] == request.method and query in request.query_string:
            return operation, match.groupdict()
    raise unsupported(f"{request.method} {request.path[:100]} of lambda")


def _outside_body(shape: Any) -> dict[str, tuple[str, str]]:
    """For each member that is not in the body, its kind of place and its name there."""
    places = {name: member.serialization for name, member in shape.members.items()}
    return {name: (at["location"], at["name"]) for name, at in places.items() if "name" in at}


def _parsed(body: bytes) -> Any:
    try:
        if exceeds_depth(value := json.loads(body or b"{}")):
            raise ValueError("it is nested too deeply")
    except (ValueError, RecursionError) as error:
        message = f"Could not parse request body into json: {error}"
        raise ServiceError("InvalidRequestContentException", message) from None
    return value


OPERATIONS = combined(store.OPERATIONS, by_name(invoke))
