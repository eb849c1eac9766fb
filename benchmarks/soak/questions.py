"""Requests, each with the replies that would be right for it and for no other."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import NamedTuple

import numpy as np
import orjson

from benchmarks.soak.client import Reply
from benchmarks.soak.inside.terms import TAG_HEADER, WORKER_HEADER, Action, key_of, piece

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
Rows = list[list[int]]


class Model(NamedTuple):
    name: str
    script: str
    """A module of `inside`."""
    route: str
    killable: bool = False
    """Whether faults may end its workers."""


@dataclass(slots=True)
class Question:
    data: bytes
    model: str = ""
    statuses: tuple[int, ...] = (200,)
    is_right: Callable[[Reply], bool] = lambda _: True
    """Checks a reply with status 200, which may be incomplete."""
    breaks_off: bool = False
    """Whether it is a stream that must end without its last chunk."""
    is_load: bool = False


def http(method: str, route: str, body: bytes = b"", headers: str = "") -> bytes:
    head = (
        f"{method} {route} HTTP/1.1\r\nhost: soak\r\n{headers}content-length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def invocation(
    model: Model,
    number: int,
    random: Random,
    action: Action = Action.ANSWER,
    argument: int = 0,
    padding: int = 0,
) -> Question:
    """`padding` widens each row by that many zeros."""
    # In two halves, which float32 holds exactly.
    rows = [[+action, argument, *divmod(number, 2**20), row] for row in range(random.randint(1, 3))]
    key = key_of(model.name)
    expected = [[2 * value + key for value in row] for row in rows]
    if padding:
        rows = [[*row, *bytes(padding), *row] for row in rows]
    content_type, accept = random.choices((JSON, CSV, NPY), k=2)
    headers = f"content-type: {content_type}\r\naccept: {accept}\r\n{TAG_HEADER}: {number}\r\n"
    data = http("POST", model.route, encode(rows, content_type), headers)
    if model.script == "puppet":
        is_right = functools.partial(_is_puppet_answer, expected, number, action, argument)
    else:
        is_right = functools.partial(_is_encoded, expected, accept)
    return Question(data, model.name, is_right=is_right)


def load(model: Model, store: str, *statuses: int) -> Question:
    order = orjson.dumps({"model_name": model.name, "url": f"{store}/{model.script}"})
    return Question(http("POST", "/models", order), "", statuses, _mentions(model), is_load=True)


def manage(method: str, model: Model, *statuses: int) -> Question:
    return Question(http(method, f"/models/{model.name}"), "", statuses, _mentions(model))


def worker_of(reply: Reply) -> int:
    """The pid of the puppet that answered, or zero."""
    return int(reply.headers.get(WORKER_HEADER.encode(), 0))


def encode(rows: Rows, media_type: str, as_floats: bool = False) -> bytes:
    if media_type == NPY:
        return _npy_header(len(rows), len(rows[0])) + np.fromiter(chain(*rows), "<f4").tobytes()
    text = orjson.dumps([list(map(float, row)) for row in rows] if as_floats else rows)
    return text if media_type == JSON else text[2:-2].replace(b"],[", b"\n") + b"\n"


@functools.lru_cache(maxsize=64)
def _npy_header(rows: int, width: int) -> bytes:
    saved = io.BytesIO()
    np.save(saved, np.zeros((rows, width), "<f4"))
    return saved.getvalue()[: -4 * rows * width]


def _mentions(model: Model) -> Callable[[Reply], bool]:
    return lambda reply: model.name.encode() in reply.body


def _is_encoded(expected: Rows, media_type: str, reply: Reply) -> bool:
    answer = encode(expected, media_type, as_floats=True)
    # The default encoder spaces JSON as AWS's does.
    return _matches(reply, answer.replace(b",", b", ") if media_type == JSON else answer)


def _is_puppet_answer(
    expected: Rows, number: int, action: Action, count: int, reply: Reply
) -> bool:
    answer = encode(expected, JSON, as_floats=True)
    if action == Action.STREAM_FOR_EVER:
        count = reply.body.count(b"\n") + 1
    if Action.STREAM <= action <= Action.STREAM_AND_RAISE:
        answer = b"".join(piece(answer, index, action) for index in range(count))
    return reply.headers.get(TAG_HEADER.encode()) == b"%d" % number and _matches(reply, answer)


def _matches(reply: Reply, answer: bytes) -> bool:
    return reply.body == answer if reply.whole else answer.startswith(reply.body)
