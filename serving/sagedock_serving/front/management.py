"""The routes by which SageMaker loads, lists and unloads models."""

import bisect
import os
from typing import Annotated
from urllib.parse import parse_qsl

import msgspec

from sagedock_contract.text import decode
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.front.registry import ModelRegistry
from sagedock_serving.protocol import HttpResponse, json_response

MAX_PAGE = 100
_MAX_LOAD_REQUEST_BYTES = 1 << 16


class _LoadRequest(msgspec.Struct):
    model_name: Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
    url: Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]


async def load(registry: ModelRegistry, body: bytes) -> HttpResponse:
    example = 'Send JSON with "model_name" and "url".'
    if len(body) > _MAX_LOAD_REQUEST_BYTES:
        raise HttpError(413, f"The body is larger than {_MAX_LOAD_REQUEST_BYTES} bytes. {example}")
    try:
        request = msgspec.json.decode(decode(body), type=_LoadRequest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HttpError(400, f"The body names no model ({error}). {example}") from None
    if not os.path.isabs(request.url):
        raise HttpError(400, f"The url {excerpt(request.url)} must be a path that starts with /.")
    if not os.path.exists(request.url):
        raise HttpError(
            404, f"There is nothing at {excerpt(request.url, 200)}. Unpack the model there first."
        )
    await registry.load(request.model_name, request.url)
    return json_response(200, {"status": f"Model {request.model_name} loaded"})


async def unload(registry: ModelRegistry, name: str) -> HttpResponse:
    await registry.unload(name)
    return json_response(200, {"status": f"Model {name} unloaded"})


def describe(registry: ModelRegistry, name: str) -> HttpResponse:
    return json_response(200, _description(registry, name))


def list_page(registry: ModelRegistry, query: bytes) -> HttpResponse:
    """One page of models. Its token is the last name, so loads and unloads skip nothing."""
    options = dict(parse_qsl(query.decode("latin-1")))
    try:
        limit = min(int(options.get("limit", MAX_PAGE)), MAX_PAGE)
    except ValueError:
        limit = 0
    if limit < 1:
        raise HttpError(400, f"Set limit to a whole number from 1 to {MAX_PAGE}.")
    try:
        last = bytes.fromhex(options.get("next_page_token", "")).decode()
    except ValueError:
        raise HttpError(400, "Set next_page_token to the last page's nextPageToken.") from None
    names = registry.names()
    rest = names[bisect.bisect_right(names, last) :]
    page: dict[str, object] = {"models": [_description(registry, name) for name in rest[:limit]]}
    if len(rest) > limit:
        page["nextPageToken"] = rest[limit - 1].encode().hex()
    return json_response(200, page)


def _description(registry: ModelRegistry, name: str) -> dict[str, str]:
    return {"modelName": name, "modelUrl": registry.get(name).url}
