"""Real `serve` processes, local or in a container, and a plain HTTP client for them."""

import http.client
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from support.containers import Container, environment_options
from support.ports import free_port
from support.waiting import wait_until

JSON = "application/json"


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    def json(self):
        assert self.status == 200, (self.status, self.body[:1000])
        return json.loads(self.body)

    def error(self, status):
        """The message of a reply that must have this status."""
        assert self.status == status, (self.status, self.body[:1000])
        return json.loads(self.body)["error"]


class Client:
    """Subclasses give it `http_port`, `store`, `running()` and `log()`."""

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=300)

    def request(self, method, path, body=None, headers=()):
        connection = self.connect()
        try:
            connection.request(method, path, body, dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def ping(self):
        """The status, or None while nothing listens."""
        try:
            return self.request("GET", "/ping").status
        except (OSError, http.client.HTTPException):
            return None

    def ready(self):
        def healthy():
            if self.ping() == 200:
                return True
            assert self.running(), self.log()
            return False

        wait_until(healthy, "a healthy /ping", seconds=300)
        return self

    def invoke(self, body, content_type=JSON, accept=None, model=None, headers=()):
        if not isinstance(body, bytes | str):
            body = json.dumps(body)
        named = {"Content-Type": content_type, "Accept": accept, **dict(headers)}
        path = f"/models/{quote(model, safe='')}/invoke" if model else "/invocations"
        return self.request("POST", path, body, {k: v for k, v in named.items() if v})

    def evaluate(self, expression, model=None):
        """Have a worker that runs PUPPET evaluate a Python expression."""
        return self.invoke(json.dumps(expression), model=model)

    def metric(self, name, **labels):
        """The value of one series, or None."""
        families = text_string_to_metric_families(self.request("GET", "/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)

    def together(self, opener, bodies, folder, model=None):
        """The replies to requests that queued, in order, while `opener` held a GATED handler.

        A body may come with its content type, as a pair.
        """
        (folder / "hold").touch()
        with ThreadPoolExecutor(len(bodies) + 1) as threads:
            try:
                held = threads.submit(self.invoke, opener, model=model)
                wait_until(lambda: (folder / "held").exists() or held.done(), "the opener")
                requests = []
                for count, body in enumerate(bodies, 1):
                    arguments = body if isinstance(body, tuple) else (body,)
                    requests.append(threads.submit(self.invoke, *arguments, model=model))
                    wait_until(
                        lambda count=count: (
                            self.metric("sagedock_queued_requests", model=model or "model") == count
                        ),
                        "a request to queue",
                    )
            finally:
                (folder / "hold").unlink()
        assert held.result().status == 200, held.result().body
        return [request.result() for request in requests]

    def load(self, name, url=None):
        """By default from `<store>/<name>/model`, where SageMaker unpacks a target model."""
        order = {"model_name": name, "url": str(url or self.store / name / "model")}
        return self.request("POST", "/models", json.dumps(order), {"Content-Type": JSON})

    def unload(self, name):
        return self.request("DELETE", f"/models/{quote(name, safe='')}")


class LocalEndpoint(Client):
    """`serve` from the local runtime, with `base` standing for /opt/ml."""

    def __init__(self, runtime, base, env=(), **streams):
        self.base = Path(base)
        self.store = self.base / "models"
        self.temp = self.base / "tmp"
        self.temp.mkdir(parents=True, exist_ok=True)
        self.http_port = free_port()
        environment = {
            **runtime.environment,
            "SAGEMAKER_BASE_DIR": self.base,
            "SAGEMAKER_BIND_TO_PORT": self.http_port,
            "SAGEDOCK_BIND_ADDRESS": "127.0.0.1",
            "TMPDIR": self.temp,
            **dict(env),
        }
        with (self.base / "serve.log").open("wb") as log:
            self.process = subprocess.Popen(
                [runtime.bin / "serve"],
                env={name: str(value) for name, value in environment.items()},
                **{"stdout": log, "stderr": log, **streams},
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.process.kill()
            print(self.log()[-8000:])  # pytest shows it when the test has failed

    def running(self):
        return self.process.poll() is None

    def log(self):
        return (self.base / "serve.log").read_text(errors="replace")

    def signal(self, name):
        self.process.send_signal(signal.Signals[name])

    def wait(self, seconds=300):
        return self.process.wait(seconds)

    def stop(self):
        self.signal("SIGTERM")
        return self.wait()


class ContainerEndpoint(Client, Container):
    """`serve` in an image. `folder` is one model, or with `multi_model` a store of them."""

    store = Path("/opt/ml/models")

    def __init__(self, image, folder, env=(), multi_model=False, options=()):
        mount = self.store if multi_model else "/opt/ml/model"
        variables = {"SAGEMAKER_MULTI_MODEL": str(multi_model).lower(), **dict(env)}
        self.http_port = free_port()
        options = [
            f"--publish=127.0.0.1:{self.http_port}:8080",
            f"--volume={folder}:{mount}:ro",
            *environment_options(variables),
            *options,
        ]
        super().__init__(image, "serve", options)


# A handler that does as each request says. Files stand in for clocks: `wait` makes
# <path>.entered and returns once <path> exists.
PUPPET = """
import json, os, pathlib, signal, subprocess, sys, time

def wait(path):
    with open(f"{path}.entered", "a") as entries:
        print(os.getpid(), file=entries)
    while not os.path.exists(path):
        time.sleep(0.01)

def model_fn(model_dir):
    if os.path.exists("on_load.py"):
        exec(pathlib.Path("on_load.py").read_text(), globals())
    return None

def transform_fn(model, body, content_type, accept):
    return json.dumps(eval(json.loads(body)))
"""

# For a handler that is to be given batches. It calls `note` with what the test should see.
GATED = """
import json, os, time

def note(value):
    if os.path.exists("hold"):
        open("notes", "w").close(), open("held", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.01)
        os.remove("held")
    else:
        with open("notes", "a") as notes:
            print(json.dumps(value), file=notes)
"""
