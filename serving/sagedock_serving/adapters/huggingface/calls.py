"""Calls a pipeline with a caller's request, which must not run code, fetch, or outlast the call."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from sagedock_contract.settings import read_bool
from sagedock_serving.errors import HttpError, excerpt

# With these, `generate` would download a function and run it.
_RUN_CODE = ("custom_generate", "trust_remote_code")
# A pipeline that has one of these takes a string as a picture's or a sound's address.
_MEDIA_PARTS = ("feature_extractor", "image_processor", "processor", "video_processor")
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{1,15}://", re.IGNORECASE)
_PARTS = ("generation_config", "feature_extractor", "image_processor", "tokenizer")
# Larger tables are vocabularies, which no parameter changes.
_SMALL = 64
_ABSENT = object()


def split(data: Any) -> tuple[Any, dict[str, Any]]:
    """A request's inputs and parameters. With no `inputs`, the rest of the object is the input."""
    if not isinstance(data, dict):
        if hasattr(data, "shape"):
            return data, {}
        raise HttpError(400, 'The body is not an object. Send one such as {"inputs": "Some text"}.')
    rest = dict(data)
    parameters = rest.pop("parameters", None)
    if not isinstance(parameters, dict | None):
        raise HttpError(400, '"parameters" is not an object. Send one such as {"top_k": 2}.')
    _refuse_code(parameters)
    # It would fork that many processes, and changes no answer.
    kept = {name: value for name, value in (parameters or {}).items() if name != "num_workers"}
    return rest.get("inputs", rest), kept


def run(model: Any, inputs: Any, parameters: dict[str, Any]) -> Any:
    if _takes_media(model) and not read_bool("SAGEDOCK_ALLOW_REQUEST_URLS", False):
        _refuse_addresses([inputs, parameters])
    with _restoring(model) if parameters else contextlib.nullcontext():
        return model(inputs, **parameters)


def _takes_media(pipeline: Any) -> bool:
    parts = (getattr(pipeline, name, None) for name in _MEDIA_PARTS)
    return hasattr(pipeline, "_sanitize_parameters") and any(each is not None for each in parts)


def _refuse_addresses(value: Any) -> None:
    if isinstance(value, str):
        if _URL.match(value) or (os.path.exists(value) and not os.path.isdir(value)):
            raise HttpError(
                400,
                f"{excerpt(value)} would be fetched or opened from inside the container. Send the "
                "picture or sound itself, or serve with SAGEDOCK_ALLOW_REQUEST_URLS=true.",
            )
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            _refuse_addresses(member)
    elif getattr(getattr(value, "dtype", None), "kind", "") == "U":
        _refuse_addresses(value.tolist())


def _refuse_code(value: Any) -> None:
    for name, member in value.items() if isinstance(value, dict) else ():
        if name in _RUN_CODE:
            raise HttpError(400, f"The parameter {name} would run a caller's code. Leave it out.")
        _refuse_code(member)


@contextlib.contextmanager
def _restoring(pipeline: Any) -> Iterator[None]:
    """Undo what a call stores, such as Whisper's language or a translator's source language."""
    if not hasattr(pipeline, "_sanitize_parameters"):
        yield
        return
    network, tokenizer = pipeline.model, pipeline.tokenizer
    holders = [
        pipeline,
        *(getattr(pipeline, name, None) for name in _PARTS),
        *(getattr(network, name, None) for name in ("config", "generation_config")),
    ]
    tables = [vars(holder) for holder in holders if hasattr(holder, "__dict__")]
    tables += [
        value for value in vars(pipeline).values() if type(value) is dict and len(value) < _SMALL
    ]
    copies = list(map(dict, tables))
    language = vars(tokenizer).get("_src_lang") if tokenizer is not None else None
    try:
        yield
    finally:
        # Its setter also changes the compiled tokenizer.
        if language and tokenizer.src_lang != language:
            tokenizer.src_lang = language
        for table, copy in zip(tables, copies, strict=True):
            for name in table.keys() - copy.keys():
                del table[name]
            table.update({k: v for k, v in copy.items() if table.get(k, _ABSENT) is not v})
