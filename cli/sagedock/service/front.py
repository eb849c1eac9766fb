"""The service's one HTTP server. It checks who calls, and tells AWS's protocols apart."""

import asyncio
import contextvars
import hashlib
import json
import re
import traceback
from collections.abc import Callable, Sequence
from urllib.parse import parse_qsl

from aiohttp import web
from botocore.credentials import Credentials

from sagedock.events import ThreadPool
from sagedock.platform.endpoints.connection import read_up_to
from sagedock.platform.endpoints.errors import AccessDeniedException, PlatformError
from sagedock.platform.endpoints.guards import BrowserGuard
from sagedock.platform.endpoints.routes import RUNTIME_API, refusal
from sagedock.platform.endpoints.web_server import WebServer
from sagedock.service import cloudwatch, identity
from sagedock.service.account import Account
from sagedock.service.console.pages import Console
from sagedock.service.errors import ServiceError, invalid, unsupported
from sagedock.service.other_services import is_motos
from sagedock.service.protocol import xml
from sagedock.service.protocol.signatures import UNSIGNED_PAYLOAD, Signature
from sagedock.service.s3.backends import Backend
from sagedock.service.sagemaker import regions
from sagedock.service.sagemaker.functions import api as functions
from sagedock.service.sagemaker.hosting.endpoints import invoke
from sagedock.service.state.reserve import disk_full
from sagedock_contract.errors import UserError
from sagedock_contract.files import is_disk_full
from sagedock_contract.json_files import MAX_DEPTH, exceeds_depth

_TARGETS = {
    "SageMaker": "sagemaker",
    "Logs_20140328": "logs",
    "GraniteServiceVersion20100801": "cloudwatch",
}
_METRICS = "sagemaker-metrics"
_INVOCATION = re.compile(rf"/endpoints/([^/]+)/({'|'.join(RUNTIME_API)})")
_LARGEST_REQUEST = 4 * 2**20
_CALLS_AT_ONCE = 16
_JSON = "application/x-amz-json-1.1"
_FORM = "application/x-www-form-urlencoded"


class Front:
    """The HTTP server, which lives on the account's event loop."""

    def __init__(
        self, account: Account, keys: Sequence[Credentials], s3: Backend, console: Console
    ) -> None:
        self._account, self._keys, self._s3, self._console = account, keys, s3, console
        self._guard = BrowserGuard(None, "127.0.0.1")
        self._threads = ThreadPool(_CALLS_AT_ONCE)
        self._moto_threads = ThreadPool()  # apart, since each long poll of a queue holds one
        self.server = WebServer([web.route("*", r"/{path:[\s\S]*}", self._handle)])

    async def close(self) -> None:
        await self.server.close()
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._moto_threads.shutdown)
        await self._s3.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        service = "s3"
        try:
            self._guard.check(request)
            if request.path.startswith(Console.PREFIX):
                return await self._on_thread(lambda: self._console.answer(request))
            if "X-Amz-Target" in request.headers or _INVOCATION.fullmatch(request.path):
                service = "json"
            signature = Signature.of(request, self._keys)
            is_form = signature.service not in ("s3", "sagemaker") and request.content_type == _FORM
            service = "query" if is_form else signature.service
            return await self._dispatch(request, signature)
        except AccessDeniedException as error:
            return _refusal(service, ServiceError("AccessDenied", str(error), 403))
        except PlatformError as error:
            return refusal(error)
        except ServiceError as error:
            return _refusal(service, error)
        except UserError as error:
            return _refusal(service, invalid(str(error)))
        except Exception as error:
            if is_disk_full(error):
                message = f"{disk_full(self._account.options.home).strerror}."
                return _refusal(service, ServiceError("InsufficientStorage", message, 507))
            self._account.say(f"{request.method} {request.path} failed:\n{traceback.format_exc()}")
            return _refusal(service, ServiceError("InternalFailure", repr(error), 500))

    async def _dispatch(self, request: web.Request, signature: Signature) -> web.StreamResponse:
        def authenticate(body: bytes) -> None:
            signature.verify(hashlib.sha256(body).hexdigest())

        if signature.service == "s3":
            digest = request.headers.get("x-amz-content-sha256", UNSIGNED_PAYLOAD)
            signature.verify(digest)
            return await self._s3.answer(request, digest, signature)
        account = self._account
        if request.method == "POST" and (route := _INVOCATION.fullmatch(request.path)):
            budget = self.server.budget
            return await invoke(account, route[1], route[2], request, budget, authenticate)
        largest = functions.LARGEST_REQUEST if signature.service == "lambda" else _LARGEST_REQUEST
        body = await read_up_to(request.content, largest)
        if len(body) > largest:
            raise invalid(f"The request is larger than {largest:,} bytes.")
        authenticate(body)
        regions.CALLERS.set(signature.region)
        if signature.service == "lambda":
            return await functions.answer(account, request, body)
        target, _, operation = request.headers.get("X-Amz-Target", "").partition(".")
        operation = operation or _form(body[:200]).get("Action") or request.path.removeprefix("/")
        if is_motos(signature.service, operation):
            return await self._ask_moto(signature.service, request, body)
        if signature.service in ("sts", "iam"):
            return identity.answer(account.id, _form(body))
        if signature.service == "monitoring" and request.content_type == _FORM:
            return await self._on_thread(lambda: cloudwatch.answer_form(account, _form(body)))
        is_metrics = operation in account.operations[_METRICS]  # these are named by their paths
        if not (service := _METRICS if is_metrics else _TARGETS.get(target)):
            raise unsupported(f"{operation[:100]} of {signature.service}, as this client sends it")
        return await self._on_thread(lambda: self._call(service, operation, body))

    async def _ask_moto(self, service: str, request: web.Request, body: bytes) -> web.Response:
        reply = await asyncio.get_running_loop().run_in_executor(
            self._moto_threads, self._account.other_services.answer, service, request.headers, body
        )
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    def _call(self, service: str, operation: str, body: bytes) -> web.Response:
        try:
            request = json.loads(body or b"{}")
        except (ValueError, RecursionError) as error:
            raise ServiceError("SerializationException", f"Cannot read the body: {error}") from None
        if exceeds_depth(request):
            raise invalid(f"The request nests more than {MAX_DEPTH} levels deep.")
        answer = self._account.call(operation, request, service)
        return web.Response(body=json.dumps(answer).encode(), content_type=_JSON)

    async def _on_thread(self, work: Callable[[], web.Response]) -> web.Response:
        run = contextvars.copy_context().run
        return await asyncio.get_running_loop().run_in_executor(self._threads, run, work)


def _form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace")))


def _refusal(service: str, error: ServiceError) -> web.Response:
    fields = {"Code": error.code, "Message": str(error)}
    if service == "s3":
        return xml.response("Error", fields, error.status)
    if service == "query":
        return xml.response("ErrorResponse", {"Error": fields}, error.status)
    body = json.dumps({"__type": error.code, "message": str(error)}).encode()
    headers = {"x-amzn-ErrorType": error.code}
    return web.Response(body=body, status=error.status, headers=headers, content_type=_JSON)
