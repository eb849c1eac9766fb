"""Containers that are always removed, and that keep Docker's own work out of what is timed."""

import re
import signal
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sagedock.events import say
from sagedock.images.engine import docker, has_image, run_docker
from sagedock_contract.errors import UserError

PACKAGE = Path(__file__).resolve().parent
PACKAGE_ROOT = "/opt/benchmark"
PACKAGE_INSIDE = f"{PACKAGE_ROOT}/benchmarks/serving"
# AWS's libraries must never look for an account.
NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Output goes to a file, or the daemon would copy each line on the cores being measured. The first
# line is the time, so that making the container counts for nobody.
_LAUNCH = 'exec >/var/log/output 2>&1; date +%s.%N; exec "$@"'
_SETTLE_SECONDS = 0.1
_REMOVAL_TRIES = 10


@dataclass(frozen=True)
class Program(ABC):
    output: Path

    def log(self) -> str:
        return self.output.read_text(errors="replace")

    def started_at(self) -> float:
        return float(self.log().partition("\n")[0])

    @abstractmethod
    def running(self) -> bool: ...


@dataclass(frozen=True)
class Container(Program):
    name: str

    def running(self) -> bool:
        return docker("inspect", "--format={{.State.Running}}", self.name) == "true"

    def wait(self) -> None:
        if (code := docker("wait", self.name)) != "0":
            raise UserError(f"It exited with code {code}.")

    def pause(self) -> None:
        docker("pause", self.name)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        docker("unpause", self.name)
        time.sleep(_SETTLE_SECONDS)
        yield
        self.pause()

    def mebibytes(self) -> float:
        """The proportional set size of all its processes, in which shared pages count once."""
        rollups = docker("exec", self.name, "sh", "-c", "cat /proc/[0-9]*/smaps_rollup || true")
        if not (sizes := re.findall(r"(?m)^Pss: +(\d+) kB", rollups)):
            raise UserError("This kernel gives no smaps_rollup, so memory cannot be measured.")
        return sum(map(int, sizes)) / 1024


def mount(source: Path, target: str, writable: bool = False) -> str:
    return f"--volume={source}:{target}:{'rw' if writable else 'ro'}"


def program(name: str) -> list[str]:
    """The command for one of `programs`, given a PYTHONPATH that holds PACKAGE_ROOT."""
    return ["python", "-m", f"benchmarks.serving.programs.{name}"]


@contextmanager
def started(
    image: str, command: Sequence[str], environment: Mapping[str, str], options: Sequence[str]
) -> Iterator[Container]:
    if not has_image(image):
        raise UserError(f"There is no image {image} here. Get it with: make images")
    with tempfile.NamedTemporaryFile(prefix="sagedock-bench-") as output:
        container = Container(Path(output.name), f"sagedock-bench-{uuid.uuid4().hex[:12]}")
        try:
            with _uninterrupted():
                docker(
                    "run",
                    "--detach",
                    "--pull=never",
                    f"--name={container.name}",
                    "--log-driver=none",
                    "--tmpfs=/tmp:exec",
                    "--workdir=/tmp",
                    mount(container.output, "/var/log/output", writable=True),
                    mount(PACKAGE, PACKAGE_INSIDE),
                    *(
                        f"--env={name}={value}"
                        for name, value in {**NO_CLOUD, **environment}.items()
                    ),
                    *options,
                    image,
                    "sh",
                    "-c",
                    _LAUNCH,
                    "sh",
                    *command,
                )
            yield container
        finally:
            with _uninterrupted():
                _remove(container.name)


def _remove(name: str) -> None:
    """Docker gives up if the processes are slow to die, as 500 workers are on a busy machine."""
    for _ in range(_REMOVAL_TRIES):
        done = run_docker("rm", "--force", name)
        if not done.returncode or "No such container" in done.stderr:
            return
        time.sleep(1)
    say(f"{name} is left: {done.stderr.strip()} Remove it with: docker rm --force {name}")


@contextmanager
def blamed(name: str, container: Program) -> Iterator[None]:
    """Say whose failure it was, and what that container last wrote."""
    try:
        yield
    except (UserError, OSError) as error:
        raise UserError(f"{name}: {error}\nIts log ends:\n{container.log()[-3000:]}") from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back, since the daemon would go on to make a container that nobody removes."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    if held:
        raise KeyboardInterrupt
