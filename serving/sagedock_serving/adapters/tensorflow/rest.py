"""The server behind `rest_uri`: a thread in the worker, so it answers while a handler waits."""

import contextlib
import logging
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

import uvicorn
import uvloop

from sagedock_contract import media_types
from sagedock_contract.errors import UserError
from sagedock_serving import negotiation
from sagedock_serving.adapters.tensorflow import callers
from sagedock_serving.adapters.tensorflow.api import Api, Target
from sagedock_serving.adapters.tensorflow.methods import METHODS, Document
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError, describe, excerpt
from sagedock_serving.handling.handler import run_alone
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

_LOOPBACK = "127.0.0.1"
_ROUTE = re.compile(
    rf"/v1/models/([^/:]+)(?:/versions/([^/:]+))?(?::({'|'.join(METHODS)})|(/metadata))?"
)
# A script's connection pool may idle for any time, and must not find its connection closing.
_KEEP_ALIVE_SECONDS = 10**8
_STRANGER = json_codec.encode({"error": "Only the handler may call rest_uri. Call the endpoint."})

Event = dict[str, Any]


def serve(api: Api, settings: Settings) -> str:
    """Start answering, for as long as the process lives, and return the address."""
    # A server with a key listens on loopback only outside a container, where loopback is shared.
    is_guarded = bool(settings.authorization_digest) and settings.address == _LOOPBACK

    async def app(
        scope: Event,
        receive: Callable[[], Awaitable[Event]],
        send: Callable[[Event], Awaitable[None]],
    ) -> None:
        if is_guarded and not callers.is_own(scope["client"], scope["server"]):
            status, reply = 403, _STRANGER
        else:
            events = [await receive()]
            while events[-1].get("more_body"):
                events.append(await receive())
            body = b"".join(event.get("body", b"") for event in events)
            status, reply = _answer(api, scope["method"], scope["raw_path"].decode("latin-1"), body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level=logging.WARNING,
        access_log=False,
        proxy_headers=False,  # or a caller could name its own address
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    listener = _listen(settings.spare_ports)
    address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
    serving = uvicorn.Server(config).serve([listener])
    threading.Thread(target=uvloop.run, args=[serving], name="rest_uri", daemon=True).start()
    _bypass_proxies()
    return address


def _listen(ports: range | None) -> socket.socket:
    """Open the port, within the range that SageMaker gives each container of a pipeline."""
    if ports is None:
        return socket.create_server((_LOOPBACK, 0))
    for port in ports:
        with contextlib.suppress(OSError):
            return socket.create_server((_LOOPBACK, port))
    raise UserError(
        f"No port from {ports[0]} to {ports[-1]} is free for rest_uri. "
        "Use fewer workers, or widen SAGEMAKER_SAFE_PORT_RANGE."
    )


def _answer(api: Api, verb: str, path: str, body: bytes) -> tuple[int, bytes]:
    try:
        return 200, json_codec.encode(_route(api, verb, path, body))
    except HttpError as error:
        return error.status, json_codec.encode({"error": error.message})
    except Exception as error:
        log.exception("The model failed on a request to rest_uri")
        return 500, json_codec.encode({"error": describe(error)})


def _route(api: Api, verb: str, path: str, body: bytes) -> Document:
    match = _ROUTE.fullmatch(path)
    if not match or verb != ("POST" if match[3] else "GET"):
        raise HttpError(
            400, f"There is no route {verb} {excerpt(path)}. POST to /v1/models/NAME:predict."
        )
    name, version, method, metadata = match.groups()
    target = Target(unquote(name), version and unquote(version))
    if not method:
        return api.metadata(target) if metadata else api.status(target)
    text = negotiation.decode_text(body, negotiation.parse(media_types.JSON))
    return run_alone(api.call(target._replace(method=method), json_codec.parse(text)))


def _bypass_proxies() -> None:
    """Exempt loopback from HTTP_PROXY, or `requests` would send `rest_uri` to the proxy."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = ",".join(filter(None, [exempt, _LOOPBACK]))
