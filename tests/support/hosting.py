"""What the tests of `sagedock serve` and `sagedock transform` share."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
import botocore.config

from sagedock.storage.packing import pack
from support.command import SAGEDOCK
from support.files import write_tree
from support.waiting import wait_until

# Somebody else's image: it starts at once, can stream, and can break the rules on demand.
# Its model is answer.py, with `answer(request, body)` and perhaps PARAMETERS.
_PLAIN_SERVER = """
import json, os, pathlib, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def wait(path):
    pathlib.Path(f"{path}.entered").touch()
    while not os.path.exists(path):
        time.sleep(0.01)

PARAMETERS = None
exec(pathlib.Path(os.environ["SAGEMAKER_BASE_DIR"], "model/answer.py").read_text())

class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/ping":
            self.reply(b"")
        else:
            self.reply(PARAMETERS, 404 if PARAMETERS is None else 200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        answer(self, body)

    def reply(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, {"Content-Length": len(body), **dict(headers)})
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\\r\\n%s\\r\\n" % (len(data), data))

    def log_message(self, *_):
        pass

ThreadingHTTPServer.request_queue_size = 128
port = int(os.environ["SAGEMAKER_BIND_TO_PORT"])
ThreadingHTTPServer(("127.0.0.1", port), Request).serve_forever()
"""
# The model for which each request is a line of Python to run.
OBEDIENT = {"answer.py": "def answer(request, body): exec(body)"}


def answering(word):
    return {"answer.py": f"def answer(request, body): request.reply(b'{word}')"}


def plain_server(folder):
    """The environment in which the process runner starts the plain server as `serve`."""
    write_tree(folder, {"serve": f"#!{sys.executable}\n{_PLAIN_SERVER}"})
    (folder / "serve").chmod(0o755)
    return {"PATH": str(folder)}


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        pack(write_tree(folder, files), path)
    return path


def saying(word, on_load=""):
    """The files of a model that answers every request with this word."""
    handler = (
        f"def model_fn(folder):\n    {on_load}\n    return {word!r}\n"
        "def transform_fn(model, *_):\n    return model.encode(), 'text/plain'\n"
    )
    return {"code/inference.py": handler}


def runtime_client(url):
    """It never retries, so that no failure is hidden."""
    config = botocore.config.Config(
        retries={"total_max_attempts": 1}, read_timeout=300, max_pool_connections=50
    )
    return boto3.client("sagemaker-runtime", endpoint_url=url, config=config)


class Running:
    """A `sagedock` command in the background, with a temporary folder of its own."""

    def __init__(self, folder, *arguments):
        self.temp = Path(tempfile.mkdtemp(dir=folder))
        self._log = self.temp.with_suffix(".log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*SAGEDOCK, *map(str, arguments)],
                env=os.environ | {"TMPDIR": str(self.temp)},
                stdout=log,
                stderr=log,
                # A shell starts its background jobs with Ctrl-C ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.wait()
        print(self.log()[-8000:])  # pytest shows it when the test has failed

    def log(self):
        return self._log.read_text(errors="replace")

    def await_log(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log())
            assert match or not ended, self.log()
            return match

        return wait_until(found, pattern, seconds=300)

    @property
    def url(self):
        return self.await_log(r"Ready at (\S+) ")[1]

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def wait(self):
        return self.process.wait(300)
