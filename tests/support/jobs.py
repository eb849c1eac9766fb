"""Training jobs of one host or several, as local processes or as containers.

with ContainerJob(image, tmp_path, {"train.py": "..."}, {"epochs": 1}, hosts=2) as job:
    assert job.run() == [0, 0]
    assert (job.leader.tree / "model/weights").exists()
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from support.containers import Container, docker, environment_options
from support.files import write_tree
from support.ports import free_port
from support.waiting import wait_until


class Host:
    """One host's /opt/ml, and its `train` once that has been started."""

    def __init__(self, name, tree):
        self.name, self.tree = name, tree
        self.train = None

    def wait(self):
        return self.train.wait(600)

    def signal(self, name):
        self.train.signal(name)

    def running(self):
        return self.train.running()

    def stdout(self):
        return self.train.streams()[0].decode(errors="replace")

    def stderr(self):
        return self.train.streams()[1].decode(errors="replace")

    def log(self):
        return self.stdout() + self.stderr()

    def own_lines(self):
        return [line for line in self.stderr().splitlines() if line.startswith("sagedock: ")]

    def failure(self):
        """What SageMaker would show as the reason."""
        path = self.tree / "output/failure"
        return path.read_text()[:1024] if path.exists() else ""

    def wait_for(self, path):
        """Wait until the script has made this file under /opt/ml."""
        made = (self.tree / path).exists
        wait_until(lambda: made() or not self.running(), f"{path} on {self.name}", seconds=300)
        assert made(), self.log()

    def read_json(self, path):
        return json.loads((self.tree / path).read_text())


class _Job:
    """`code` is a folder, {name: text} or None; `channels` maps names to folders.

    Hyperparameters are written as the SDK's framework estimators write them. `hosts` is a count
    or a list of names, `resources` is merged into resourceconfig.json, and `config=False` leaves
    the config files out.
    """

    def __init__(
        self,
        root,
        code=None,
        hyperparameters=(),
        channels=(),
        *,
        hosts=1,
        env=(),
        resources=(),
        config=True,
    ):
        names = hosts if isinstance(hosts, list) else [self._name(n + 1) for n in range(hosts)]
        self.hosts = [Host(name, Path(root) / name) for name in names]
        self.leader = self.hosts[0]
        self.channels, self.env = dict(channels), dict(env)
        for host in self.hosts:
            (host.tree / "input/data").mkdir(parents=True)
            if isinstance(code, dict):
                write_tree(host.tree / "code", code)
            elif code:
                shutil.copytree(code, host.tree / "code")
            if config:
                self._write_config(host, dict(hyperparameters), dict(resources))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            if host.train:
                host.train.remove()

    def start(self, *hosts):
        """Start the given hosts, or all."""
        for host in hosts or self.hosts:
            host.train = self._start(host)
        return self

    def wait(self):
        """The exit code of each host that was started."""
        return [host.wait() for host in self.hosts if host.train]

    def run(self):
        return self.start().wait()

    def _write_config(self, host, hyperparameters, resources):
        files = {
            "hyperparameters": {name: json.dumps(value) for name, value in hyperparameters.items()},
            "inputdataconfig": {name: {"TrainingInputMode": "File"} for name in self.channels},
            "resourceconfig": {
                "current_host": host.name,
                "hosts": [peer.name for peer in self.hosts],
                "network_interface_name": self.INTERFACE,
                **resources,
            },
        }
        texts = {f"{name}.json": json.dumps(content) for name, content in files.items()}
        write_tree(host.tree / "input/config", texts)


class _Process:
    """A local process with the methods of a Container."""

    def __init__(self, command, environment, logs):
        self._logs = [Path(f"{logs}.{name}") for name in ("stdout", "stderr")]
        with self._logs[0].open("wb") as stdout, self._logs[1].open("wb") as stderr:
            self._process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
            )
        self.pid = self._process.pid

    def streams(self):
        return tuple(path.read_bytes() for path in self._logs)

    def type(self, text):
        self._process.stdin.write(text.encode())
        self._process.stdin.flush()

    def running(self):
        return self._process.poll() is None

    def wait(self, seconds):
        return self._process.wait(seconds)

    def signal(self, name):
        self._process.send_signal(signal.Signals[f"SIG{name}"])

    def remove(self):
        print(b"".join(self.streams())[-8000:].decode(errors="replace"))
        with self._process:
            self._process.kill()


class LocalJob(_Job):
    """Each host is a process of the local runtime, named by a loopback address."""

    INTERFACE = "lo"

    def __init__(self, runtime, root, *arguments, **options):
        super().__init__(root, *arguments, **options)
        self.command = [runtime.bin / "train"]
        self.port = free_port()
        # Not below the test's folder, whose path is too long for a Unix socket.
        self._temporary = tempfile.TemporaryDirectory(prefix="job-", ignore_cleanup_errors=True)
        self._environment = runtime.environment | {
            "TMPDIR": self._temporary.name,
            "SAGEDOCK_RENDEZVOUS_PORT": str(self.port),
            "MASTER_PORT": str(free_port()),
            "PIP_NO_INDEX": "1",
        }
        for host in self.hosts:
            for name, folder in self.channels.items():
                (host.tree / "input/data" / name).symlink_to(folder)

    def __exit__(self, *details):
        super().__exit__(*details)
        self._temporary.cleanup()

    def _name(self, number):
        return f"127.0.0.{number}"

    def _start(self, host):
        variables = {"SAGEMAKER_BASE_DIR": host.tree, **self.env}
        environment = self._environment | {name: str(value) for name, value in variables.items()}
        return _Process(self.command, environment, host.tree)


class ContainerJob(_Job):
    """Each host is a container on a private network. It runs as `user`: by default, the caller."""

    INTERFACE = "eth0"

    def __init__(self, image, root, *arguments, options=(), user=None, **others):
        super().__init__(root, *arguments, **others)
        self.image, self.network = image, "none"
        self._options = ["--user", user or f"{os.getuid()}:{os.getgid()}", *options]
        for host in self.hosts:
            for name in self.channels:
                (host.tree / "input/data" / name).mkdir()
            # Made here, so that the caller can read and remove what any other user puts in them.
            for folder in ("", "code", "model", "checkpoints", "output", "output/data"):
                (host.tree / folder).mkdir(exist_ok=True)
                (host.tree / folder).chmod(0o777)

    def __enter__(self):
        if len(self.hosts) > 1:
            self.network = f"sagedock-test-{uuid.uuid4().hex[:12]}"
            docker("network", "create", "--internal", self.network)
        return self

    def __exit__(self, *_):
        super().__exit__()
        if self.network != "none":
            docker("network", "rm", self.network, check=False)

    def _name(self, number):
        return f"algo-{number}"

    def _start(self, host):
        options = [f"--network={self.network}", f"--volume={host.tree}:/opt/ml"]
        if self.network != "none":
            options.append(f"--network-alias={host.name}")
        for name, folder in self.channels.items():
            options.append(f"--volume={folder}:/opt/ml/input/data/{name}:ro")
        options += environment_options(self.env)
        return Container(self.image, "train", options + self._options)
