"""Callback steps, which wait until a client reports how they went."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace

from botocore.exceptions import ClientError

from sagedock.service.account import Account, by_name
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.state.records import Record, RecordKind


@dataclass(frozen=True, kw_only=True)
class CallbackState:
    """A stored format, like those of states.py."""

    queue: str
    message: Record
    """What the queue is sent, but for the status."""
    knows_of_stop: bool = False


CALLBACK = RecordKind("Callback", "callback", CallbackState)


def begin(account: Account, name: str, execution: str, queue: str, arguments: Record) -> Record:
    """Start the attempt that has this name, or find it from before a restart."""
    token = hashlib.sha256(name.encode()).hexdigest()[:10]
    message = {"token": token, "pipelineExecutionArn": execution, "arguments": arguments}
    state = CallbackState(queue=queue, message=message)
    record = account.records.find(CALLBACK, token) or account.records.create(
        CALLBACK,
        {"CallbackName": token, "CallbackStatus": "InProgress", "PipelineExecutionArn": execution},
        state,
        parent=execution,
    )
    try:
        _send(account, state, "Executing")
    except (ClientError, ServiceError) as error:
        # A queue in another account exists only on AWS, and with no moto none exists here.
        if isinstance(error, ClientError) and f"/{account.id}/" in queue:
            _end(account, {"CallbackToken": token}, CallbackStatus="Failed")
            raise invalid(f"Cannot send to {queue}. Create the queue. {error}") from None
        account.say(f"No message went to {queue}: {error}")
    account.say(f"A callback step waits for a success or failure call with the token {token}")
    return record


def tell_of_stop(account: Account, arn: str) -> None:
    """Say once that the execution is stopping. As on SageMaker, the step still awaits its call."""
    state = account.records.state(CALLBACK, arn)
    if not state.knows_of_stop:
        with suppress(ClientError, ServiceError):
            _send(account, state, "Stopping")
        account.records.update(CALLBACK, arn, replace(state, knows_of_stop=True))
        token = state.message["token"]
        account.say(f"The execution stops after a success or failure call with the token {token}")


def send_pipeline_execution_step_success(account: Account, request: Record) -> Record:
    outputs = request.get("OutputParameters", [])
    return _end(account, request, CallbackStatus="Completed", OutputParameters=outputs)


def send_pipeline_execution_step_failure(account: Account, request: Record) -> Record:
    reason = request.get("FailureReason")
    return _end(account, request, CallbackStatus="Failed", FailureReason=reason)


def _end(account: Account, request: Record, **fields: object) -> Record:
    token, sent = request["CallbackToken"], request.get("ClientRequestToken")
    with account.records.transaction():
        record = account.records.get(CALLBACK, token)
        if CALLBACK.status_of(record) == "InProgress":
            return account.records.update(CALLBACK, token, None, ClientRequestToken=sent, **fields)
    if sent and record.get("ClientRequestToken") == sent:
        return record
    raise invalid(f"The step with the token {token} has ended already.")


def _send(account: Account, state: CallbackState, status: str) -> None:
    body = json.dumps(state.message | {"status": status})
    account.other_services.client("sqs").send_message(QueueUrl=state.queue, MessageBody=body)


OPERATIONS = by_name(send_pipeline_execution_step_success, send_pipeline_execution_step_failure)
