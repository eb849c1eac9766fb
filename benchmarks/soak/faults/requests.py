"""Requests that must be refused, and must leave their connection and their batch unharmed."""

from benchmarks.soak.inside.terms import PAYLOAD_LIMIT, Action
from benchmarks.soak.questions import CSV, JSON, NPY, Question, encode, http
from benchmarks.soak.session import Caller

_OVER_THE_LIMIT = PAYLOAD_LIMIT + 1
_MALFORMED = [
    (400, JSON, b""),
    (400, JSON, b"[[1, 2], [3"),
    (400, JSON, b"[[1, 2], [3]]"),
    (400, JSON, b'[{"rows": null}]'),
    (400, JSON, b"[1e999]"),
    (400, JSON, b"[\xff]"),
    (400, CSV, b"1,2\n3"),
    (400, CSV, b'1,"\0'),
    (400, NPY, encode([[1, 2]], NPY)[:-1]),
    (400, NPY, encode([[1, 2]], NPY).replace(b"<f4", b"|O8")),
    (400, NPY, b"\x93NUMPY\x02\x00\xff\xff\xff\xff"),
    (415, "image/png", b"\x89PNG"),
    (415, "json", b"[1]"),
    (415, f"{CSV}; charset=klingon", b"1"),
    (406, f"{JSON}\r\naccept: */*;q=0", b"[1]"),
]


async def malformed_body(caller: Caller) -> None:
    status, content_type, body = caller.random.choice(_MALFORMED)
    await _refused(caller, _posting(caller, body, content_type, status))


async def malformed_http(caller: Caller) -> None:
    start = f"POST {caller.model.route} HTTP/1.1\r\n".encode()
    choices = [
        b"\0" + caller.random.randbytes(100),
        start + b"no colon\r\n\r\n",
        start + b"content-length: -1\r\n\r\n",
        start + b"content-length: 1\r\ncontent-length: 2\r\n\r\n12",
        start + b"transfer-encoding: chunked\r\n\r\nzz\r\n",
    ]
    await caller.ask(Question(caller.random.choice(choices), statuses=(400,)))


async def deep_nesting(caller: Caller) -> None:
    opening, closing = caller.random.choice([(b"[", b"]"), (b"[", b""), (b'{"a":', b"}")])
    # An object that can be parsed is no array, and goes to a handler's own predict_fn.
    depth = 30_000 if closing == b"}" else caller.random.choice((33, 1_000, 30_000))
    body = opening * depth + b"1" + closing * depth
    if caller.session.multi_model and caller.random.random() < 0.3:
        order = http("POST", "/models", b'{"a":' + body[:60_000])
        await _refused(caller, Question(order, statuses=(400,)))
    else:
        await _refused(caller, _posting(caller, body, JSON, 400))


async def oversized_body(caller: Caller) -> None:
    body = bytes(_OVER_THE_LIMIT)
    question = _posting(caller, body, NPY, 413)
    if caller.random.random() < 0.5:
        head = f"POST {caller.model.route} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
        question.data = b"%s%x\r\n%s\r\n0\r\n\r\n" % (head.encode(), len(body), body)
    await _refused(caller, question)


async def oversized_head(caller: Caller) -> None:
    data = http("POST", caller.model.route, headers=f"x-long: {'a' * 2**16}\r\n")
    await caller.ask(Question(data, statuses=(431,)))


async def oversized_answer(caller: Caller) -> None:
    await _refused(caller, caller.failing_invocation(500, Action.ANSWER_TOO_MUCH, _OVER_THE_LIMIT))


async def handler_raises(caller: Caller) -> None:
    await _refused(caller, caller.failing_invocation(500, Action.RAISE))


async def allocation_fails(caller: Caller) -> None:
    await _refused(caller, caller.failing_invocation(507, Action.ALLOCATE_TOO_MUCH))


async def stream_raises(caller: Caller) -> None:
    question = caller.invocation(Action.STREAM_AND_RAISE, caller.random.randint(1, 5))
    question.breaks_off = True
    await caller.ask(question)


def _posting(caller: Caller, body: bytes, content_type: str, status: int) -> Question:
    data = http("POST", caller.model.route, body, f"content-type: {content_type}\r\n")
    return Question(data, caller.model.name, (status,))


async def _refused(caller: Caller, question: Question) -> None:
    async with caller.session.connected() as connection:
        await caller.ask(question, connection)
        await caller.ask(caller.invocation(), connection)
