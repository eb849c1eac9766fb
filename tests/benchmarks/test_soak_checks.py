"""Each of the soak's checks, shown a server that breaks its promise."""

import asyncio
import contextlib
import subprocess
import sys
from random import Random

import pytest

from benchmarks.soak import faults, questions, report, resources, shutdown
from benchmarks.soak.client import Reply
from benchmarks.soak.endpoint import Outcome
from benchmarks.soak.inside.terms import Action, key_of, piece
from benchmarks.soak.ledger import Death, Ledger, Promise, Span
from benchmarks.soak.questions import Question
from benchmarks.soak.server import Server, probing, running
from benchmarks.soak.session import Caller, Session, one_of_many

pytestmark = pytest.mark.rarely_changed

MODEL = one_of_many("a", "puppet", killable=True)
KILLED = b'{"error":"The worker was killed by SIGKILL.","requestId":"r"}'


def new_ledger(batching=False):
    return Ledger(batching=batching, ping_seconds=2)


def session_on(port=0, probe=None, program=None, timeout=300):
    return Session(Server(port, "", True, probe, program), new_ledger(), [MODEL], True, timeout)


def broken(ledger):
    ledger.settle()
    return {promise: len(evidence) for promise, evidence in ledger.broken.items()}


def answer(number=1, model="a", action=0, argument=0):
    """To an invocation of one row."""
    return str([[2.0 * value + key_of(model) for value in (action, argument, 0, number, 0)]])


def response(body, status=200, tag=1, length=None):
    body = body.replace(" ", "")
    head = f"HTTP/1.1 {status} X\r\nx-tag: {tag}\r\nx-request-id: r\r\n"
    return f"{head}content-length: {length or len(body)}\r\n\r\n{body}".encode()


def one_row():
    random = Random()
    random.randint = lambda *_: 1
    return random


@pytest.mark.parametrize(
    ("sent", "verdict"),
    [
        pytest.param(response(answer()), None, id="right"),
        pytest.param(response(answer(number=2)), Promise.RIGHT, id="another caller's"),
        pytest.param(response(answer(model="b")), Promise.RIGHT, id="another model's"),
        pytest.param(response(answer(), tag=2), Promise.RIGHT, id="another's header"),
        pytest.param(response(answer()) * 2, Promise.RIGHT, id="twice"),
        pytest.param(response('{"requestId":"s"}', 500), Promise.RIGHT, id="another's error"),
        pytest.param(response('{"requestId":"r"}', 503), Promise.ISOLATED, id="refused"),
        pytest.param(response(answer()[:9], length=99), Promise.ISOLATED, id="cut short"),
        pytest.param(b"", Promise.ANSWERED, id="hung up on"),
        pytest.param(None, Promise.ANSWERED, id="silence"),
    ],
)
def test_a_reply_is_judged_as_it_came_off_the_wire(sent, verdict):
    async def serve(reader, writer):
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(await reader.read() if sent is None else sent)

    async def ask():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            session = session_on(port, timeout=0.1 if sent is None else 300)
            caller = Caller(session, "none", MODEL, one_row())
            await caller.ask(caller.invocation())
            return session.ledger

    assert broken(asyncio.run(ask())) == ({verdict: 1} if verdict else {})


@pytest.mark.parametrize("seed", range(12))
def test_the_default_hooks_answer_is_checked_in_each_format(seed):
    model = one_of_many("a", "plain")
    question = questions.invocation(model, 7, Random(seed))
    accept = question.data.split(b"accept: ")[1].split()[0].decode()

    def passes(number, rows):
        table = [[2 * v + key_of("a") for v in (0, 0, 0, number, row)] for row in range(rows)]
        body = questions.encode(table, accept, as_floats=True)
        body = body.replace(b",", b", ") if accept == questions.JSON else body
        return question.is_right(Reply(0, body=body, whole=True))

    assert sum(passes(7, rows) for rows in (1, 2, 3)) == 1
    assert not any(passes(8, rows) for rows in (1, 2, 3))


@pytest.mark.parametrize(
    ("order", "right"), [((0, 1, 2), True), ((0, 2, 1), False), ((0, 1), False)]
)
def test_a_stream_must_be_whole_and_in_order(order, right):
    question = questions.invocation(MODEL, 1, one_row(), Action.STREAM, 3)
    text = answer(action=Action.STREAM, argument=3).replace(" ", "").encode()
    body = b"".join(piece(text, index, Action.STREAM) for index in order)
    assert question.is_right(Reply(0, 0, 200, {b"x-tag": b"1"}, body, whole=True)) == right


def failure(sent=0, ended=9, status=500, body=KILLED):
    return Reply(sent, ended, status, {b"x-request-id": b"r"}, body, whole=True)


def cut_stream(pid):
    return Reply(0, 9, 200, {b"x-worker": b"%d" % pid}, b"", whole=False)


@pytest.mark.parametrize(
    ("model", "replies", "batching", "unexplained"),
    [
        pytest.param("a", [failure()], False, 0, id="in flight"),
        pytest.param("a", [failure(), failure()], True, 1, id="two for one death"),
        pytest.param("b", [failure()], False, 1, id="another model"),
        pytest.param("a", [failure(sent=6)], False, 1, id="sent afterwards"),
        pytest.param("a", [failure(ended=3)], False, 1, id="failed before"),
        pytest.param("a", [failure(status=503)], False, 1, id="another status"),
        pytest.param("a", [failure(body=b'"requestId":"r"')], False, 1, id="another cause"),
        pytest.param("a", [cut_stream(70)], False, 0, id="its stream"),
        pytest.param("a", [cut_stream(71)], True, 1, id="another worker's stream"),
        pytest.param("a", [cut_stream(70), cut_stream(70)], False, 1, id="two streams"),
        pytest.param("a", [cut_stream(70), cut_stream(70)], True, 0, id="a batch of streams"),
        pytest.param("a", [failure(), cut_stream(70)], True, 1, id="a stream's batch-mate"),
    ],
)
def test_a_death_explains_only_the_requests_that_its_worker_held(
    model, replies, batching, unexplained
):
    ledger = new_ledger(batching)
    ledger.deaths.append(Death("kill", "a", 70, Span(4, 5)))
    for reply in replies:
        ledger.judge("none", Question(b"", model), reply)
    assert broken(ledger) == ({Promise.ISOLATED: unexplained} if unexplained else {})
    assert ledger.tallies["kill"].collateral == len(replies) - unexplained


@pytest.mark.parametrize(
    ("is_load", "sent", "explained"), [(True, 0, True), (True, 6, False), (False, 0, False)]
)
def test_a_shortage_explains_only_the_loads_that_overlap_it(is_load, sent, explained):
    ledger = new_ledger()
    ledger.shortages.append(("leak", Span(4, 5)))
    ledger.judge("none", Question(b"", is_load=is_load), failure(sent, status=507))
    assert broken(ledger) == ({} if explained else {Promise.ISOLATED: 1})


@pytest.mark.parametrize(
    ("question", "reply", "verdict"),
    [
        (Question(b"", statuses=(400,)), failure(status=200), Promise.RIGHT),
        (Question(b"", statuses=(400,)), failure(status=500), Promise.ISOLATED),
        (Question(b"", breaks_off=True), failure(status=200), Promise.RIGHT),
    ],
)
def test_a_fault_must_fail_in_its_own_way(question, reply, verdict):
    ledger = new_ledger()
    ledger.judge("fault", question, reply)
    assert broken(ledger) == {verdict: 1}


@pytest.mark.parametrize(
    ("status", "sent", "ended", "kept"),
    [
        (200, 0, 1.9, True),
        (200, 0, 2.1, False),
        (503, 0, 1, False),
        (503, 4, 5, True),
        (0, 4, 5, False),
    ],
)
def test_a_ping_must_be_prompt_and_healthy_unless_the_workers_are_down(status, sent, ended, kept):
    ledger = new_ledger()
    ledger.outages.append(Span(4, 5))
    ledger.judge_ping(Reply(sent, ended, status, whole=bool(status)))
    assert broken(ledger) == ({} if kept else {Promise.PING: 1})


@pytest.mark.parametrize(
    ("leak", "found"),
    [
        ("None", []),
        ("b'1' * (20 << 20)", ["the front grew"]),
        ("open(os.devnull)", ["descriptors went"]),
        ("os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)", ["processes"]),
        ("__import__('tempfile').mkdtemp()", ["files in /tmp and /dev/shm went from 0 to 1"]),
    ],
    ids=["nothing", "memory", "descriptor", "zombie", "file"],
)
def test_what_a_server_keeps_is_noticed(leak, found, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = f"import os; input('1\\n'); kept = {leak}; input('2\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    async def compare():
        async with (
            running(sys.executable, "-uSc", script, **pipes) as program,
            probing([sys.executable], program.pid) as probe,
        ):
            await program.stdout.readline()
            before = await resources.at_rest(probe)
            program.stdin.write(b"\n")
            await program.stdout.readline()
            return (await resources.returned(probe, before, timeout=0)).differences(before)

    differences = asyncio.run(compare())
    assert len(differences) == len(found)
    assert all(map(str.startswith, differences, found))


def test_the_probe_signals_no_process_but_the_servers():
    sleeper = (sys.executable, "-Sc", "import time; time.sleep(999)")

    async def attempt():
        async with (
            running(*sleeper) as server,
            running(*sleeper) as bystander,
            probing([sys.executable], server.pid) as probe,
        ):
            assert not await probe.signal(bystander.pid, 15)
            assert await probe.signal(server.pid, 15)
            await server.wait()
        return server.returncode, bystander.returncode

    assert asyncio.run(attempt()) == (-15, -9)


# It answers its first fifty requests, holds the rest, and leaves at SIGTERM with them in flight.
CARELESS = """
import itertools, os, signal, socket, threading
signal.signal(signal.SIGTERM, lambda *_: os._exit({code}))
listener, served = socket.create_server(("127.0.0.1", 0)), itertools.count()
print(listener.getsockname()[1], flush=True)
def serve(caller):
    while caller.recv(1 << 22):
        if next(served) < 50:
            caller.sendall(b"HTTP/1.1 200 OK\\r\\ncontent-length: 0\\r\\n\\r\\n")
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


@pytest.mark.parametrize("code", [0, 3])
def test_requests_dropped_at_sigterm_are_noticed(code):
    async def stop():
        script = CARELESS.format(code=code)
        async with (
            running(sys.executable, "-Sc", script, stdout=subprocess.PIPE) as program,
            probing([sys.executable], program.pid) as probe,
        ):
            session = session_on(int(await program.stdout.readline()), probe, program)
            await shutdown.stop_under_load(session, Random(0), timed=False)
            return session.ledger.broken[Promise.SHUTDOWN]

    evidence = asyncio.run(stop())
    assert any("got nothing" in line for line in evidence)
    assert ("serve exited with code 3" in evidence) == bool(code)


def test_the_seed_fixes_the_faults():
    def plan(seed):
        planned = faults.schedule(session_on(), 5000, Random(seed))
        return [(at, fault.name, caller.random.random()) for at, fault, caller in planned]

    assert plan(1) == plan(1) != plan(2)


def test_a_soak_that_stopped_early_claims_no_promise_as_kept():
    outcome = Outcome("single", new_ledger())
    outcome.ledger.breach(Promise.ANSWERED, "it went quiet")
    text = report.of_all([outcome])
    assert f"BROKEN  {Promise.ANSWERED}: 1\n  single: it went quiet" in text
    assert "kept" not in text
