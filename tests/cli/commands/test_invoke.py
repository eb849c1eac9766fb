"""`sagedock invoke`."""

import json
import socket
import subprocess

import pytest

from sagedock import Endpoint
from support.command import SAGEDOCK, one_line_error, sagedock
from support.files import write_tree
from support.hosting import plain_server

MIRROR = """
    def answer(request, body):
        if body == b"[0]":
            request.reply({"error": "Send more.\\n\\x1b[2J"}, 400)
        elif request.headers["Accept"] == "a/stream":
            request.begin(200, {"Transfer-Encoding": "chunked"})
            request.chunk(b"first")
            wait(body.decode())
            request.chunk(b"second")
            request.close_connection = True
        elif request.headers["Accept"] == "the/same":
            request.reply(body)
        else:
            request.reply([request.headers["Content-Type"], body.decode("latin-1")])
"""


@pytest.fixture(scope="module")
def url(runtime, tmp_path_factory):
    model = write_tree(tmp_path_factory.mktemp("model"), {"answer.py": MIRROR})
    environment = plain_server(tmp_path_factory.mktemp("bin"))
    with Endpoint(model, runner="process", environment=environment) as endpoint:
        yield endpoint.url


@pytest.mark.parametrize(
    ("arguments", "seen"),
    [
        (["ROWS.CSV"], ["text/csv", "a,b\r\n"]),
        (["photo"], ["image/png", "\x89PNG"]),
        (["--data", "[[1, 2]]"], ["application/json", "[[1, 2]]"]),
        (["--data", "-1,2"], ["text/csv", "-1,2"]),
        (["ROWS.CSV", "--content-type", "text/plain"], ["text/plain", "a,b\r\n"]),
    ],
)
def test_the_body_is_sent_as_it_is_with_its_type(url, tmp_path, arguments, seen):
    write_tree(tmp_path, {"ROWS.CSV": b"a,b\r\n", "photo": b"\x89PNG"})
    assert json.loads(sagedock("invoke", "--url", url, *arguments, cwd=tmp_path).stdout) == seen


def test_bytes_pass_through_a_pipe_unchanged(url):
    port = url.rpartition(":")[2]
    command = [*SAGEDOCK, "invoke", "--port", port, "--content-type=a/b", "--accept=the/same"]
    assert subprocess.check_output(command, input=bytes(range(256))) == bytes(range(256))


def test_an_answer_is_printed_as_it_comes_and_a_break_is_a_failure(url, tmp_path):
    options = (f"--url={url}", "--content-type=a/b", "--accept=a/stream", f"-d{tmp_path}/gate")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SAGEDOCK, "invoke", *options], **pipes) as process:
        assert process.stdout.read(5) == b"first"
        (tmp_path / "gate").touch()
        assert process.stdout.read() == b"second"
        assert b"broke off" in process.stderr.read()
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data=[0]"], r"The endpoint answered 400: Send more. \x1b[2J"),
        (["--data=1", "--model=a.tar.gz"], "serves one model"),
        (["--data=1", "--model=a\nb"], "only printable ASCII"),
        (["--data=hello"], "--content-type"),
        (["absent.csv"], "Cannot read absent.csv"),
        (["absent.csv", "--data=1"], "not both"),
        (["--data=1", "--url=127.0.0.1:99999"], "is not an address"),
    ],
)
def test_a_failure_is_one_line(url, tmp_path, arguments, message):
    done = sagedock("invoke", "--url", url, *arguments, cwd=tmp_path)
    assert message in one_line_error(done)
    assert done.stdout == ""


def test_no_endpoint_is_one_line():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        done = sagedock("invoke", "--data=1", "--port", silent.getsockname()[1])
    assert "sagedock serve" in one_line_error(done)
