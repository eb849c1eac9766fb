"""AWS's other services, which moto plays in this process if it is installed.

moto is handed each request as an object, so it has no port, and nothing is patched.
"""

import importlib
import json
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import botocore.session
from botocore import UNSIGNED
from botocore.awsrequest import AWSPreparedRequest, AWSRequest, AWSResponse
from botocore.config import Config

from sagedock.service import identity
from sagedock.service.errors import ServiceError, unsupported

SERVICES = {
    "application-autoscaling": "applicationautoscaling",
    "autoscaling": "autoscaling",
    "ec2": "ec2",
    "iam": "iam",
    "kms": "kms",
    "monitoring": "cloudwatch",
    "secretsmanager": "secretsmanager",
    "sns": "sns",
    "sqs": "sqs",
    "ssm": "ssm",
}
"""moto's package for each, by the name that requests are signed for."""
ALARMS = ("DeleteAlarms", "DescribeAlarms", "DescribeAlarmsForMetric", "PutMetricAlarm")
"""moto's part of CloudWatch. It knows nothing of our metrics."""
_FORM = "application/x-www-form-urlencoded"
_PASSED_ON = ("Content-Type", "X-Amz-Target", "x-amzn-query-mode")
# moto would deliver to any other kind of subscriber over the network, or in a container.
_LOCAL_PROTOCOLS = ("application", "email", "email-json", "sms", "sqs")
_IMPORTING, _SUPPLYING = threading.Lock(), threading.Lock()


class MotoReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def is_motos(service: str, operation: str) -> bool:
    if service == "iam":
        return operation not in identity.OPERATIONS
    return operation in ALARMS if service == "monitoring" else service in SERVICES


class OtherServices:
    """One account of moto's, in one region. What it holds is not stored."""

    def __init__(self, account_id: str, region: str) -> None:
        self._account_id, self._region = account_id, region

    def answer(self, service: str, headers: Mapping[str, str], body: bytes) -> MotoReply:
        """Answer a request whose signature has been checked. A long poll blocks."""
        stubber = _stubber(service)
        if os.environ.get("MOTO_ACCOUNT_ID", self._account_id) != self._account_id:
            raise unsupported("MOTO_ACCOUNT_ID, since it has an account of its own. Unset it")
        kept = {name: headers[name] for name in _PASSED_ON if name in headers}
        kept["x-moto-account-id"] = self._account_id
        if service == "sns":
            kept["Content-Type"], body = _FORM, _with_local_subscribers(body)
        request = AWSRequest("POST", self._url(service), kept, body).prepare()
        try:
            if service == "iam":
                self._supply_roles_and_policies(dict(parse_qsl(body.decode(errors="replace"))))
            status, given, content = stubber.process_request(request)
        except Exception as error:  # it raises whatever its code meets, and no retry would help
            message = f"moto, which plays {service} here, cannot answer that: {error!r:.300}"
            raise ServiceError("UnsupportedOperation", message) from None
        reply = {k: str(v) for k, v in dict(given).items() if _is_for_client(k)}
        return MotoReply(status, reply, content.encode() if isinstance(content, str) else content)

    def client(self, service: str) -> Any:
        """A botocore client for the service's own work. It opens no connection."""

        def send(request: AWSPreparedRequest, **_: object) -> AWSResponse:
            from moto.core.botocore_stubber import MockRawResponse

            body = request.body.encode() if isinstance(request.body, str) else request.body
            status, headers, content = self.answer(service, request.headers, body)
            return AWSResponse(request.url, status, headers, MockRawResponse(content))

        _stubber(service)
        # Looking for keys, or the user's own defaults mode, could ask the metadata service.
        config = Config(
            signature_version=UNSIGNED, defaults_mode="legacy", retries={"total_max_attempts": 1}
        )
        client = botocore.session.Session().create_client(
            service, self._region, endpoint_url=self._url(service), config=config
        )
        client.meta.events.register_first("before-send", send)
        return client

    def _supply_roles_and_policies(self, form: Mapping[str, str]) -> None:
        """moto's account starts with neither AWS's policies nor the roles, which all exist here."""
        from moto.iam.aws_managed_policies import aws_managed_policies_data
        from moto.iam.models import AWSManagedPolicy, iam_backends

        iam = iam_backends[self._account_id]["aws"]
        role, arn = form.get("RoleName"), form.get("PolicyArn", "")
        with _SUPPLYING:
            known = [each.name for each in iam.get_roles()]
            if role and role not in known and form.get("Action") != "CreateRole":
                iam.create_role(role, json.dumps(identity.TRUST), "/", None, "", [], "3600")
            if arn.startswith("arn:aws:iam::aws:") and arn not in iam.managed_policies:
                name = arn.rpartition("/")[2]
                if facts := json.loads(aws_managed_policies_data).get(name):
                    policy = AWSManagedPolicy.from_data(name, self._account_id, "aws", facts)
                    iam.managed_policies.setdefault(policy.arn, policy)

    def _url(self, service: str) -> str:
        """The address from which moto reads the service and the region."""
        return f"https://{service}.{self._region}.amazonaws.com/"


def _stubber(service: str) -> Any:
    # moto's modules import each other in circles, which two threads could enter at once.
    with _IMPORTING:
        try:
            importlib.import_module(f"moto.{SERVICES[service]}.urls")
            from moto.core.botocore_stubber import BotocoreStubber
        except ImportError as error:
            raise ServiceError(
                "UnsupportedOperation",
                f"sagedock leaves {service} to moto, which it cannot import ({error}). "
                "Install sagedock with its extra, as sagedock[moto].",
            ) from None
    return BotocoreStubber()


def _with_local_subscribers(body: bytes) -> bytes:
    """The form, written anew so that moto reads exactly what was checked."""
    form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    for name, value in form.items():
        if name.lower() == "protocol" and value not in _LOCAL_PROTOCOLS:
            raise unsupported(f"subscribers by {json.dumps(value[:100])}. Subscribe a queue")
    return urlencode(form).encode()


def _is_for_client(header: str) -> bool:
    return header.lower() == "content-type" or header.lower().startswith("x-amz")
