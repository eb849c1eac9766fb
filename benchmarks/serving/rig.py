"""What every part shares: the cores, the choice of servers, how they start, and their turns."""

import random
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.serving import processes, supplies
from benchmarks.serving.answers import Case
from benchmarks.serving.client import request
from benchmarks.serving.containers import PACKAGE_ROOT, Container, Program, blamed, mount, started
from benchmarks.serving.servers import PEERS, SERVERS, Server
from sagedock.images.catalogue import Image
from sagedock.images.prefix import Prefix
from sagedock_contract.errors import UserError

STORE = "/opt/ml/models"
_START_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.01
_CHECKOUT = str(supplies.CHECKOUT)
# Multi Model Server takes none above these. Shuffled, so that two runs at once seldom collide.
_unused_ports = iter(random.sample(range(20_000, 2**15), 10_000))


@dataclass(frozen=True)
class Listening:
    name: str
    container: Program
    port: int

    def await_answer(self, case: Case) -> float:
        """Seconds from the start of its program to its first right answer."""
        reply = self._await_200(
            lambda: request(self.port, "POST", case.path, case.body, case.content_type)
        )
        seconds = time.time() - self.container.started_at()
        case.check(200, reply)
        return seconds

    def await_ping(self) -> None:
        self._await_200(lambda: request(self.port, "GET", "/ping"))

    def _await_200(self, attempt: Callable[[], tuple[int, bytes]]) -> bytes:
        began = time.monotonic()
        # Asking Docker takes CPU, so only a start that is overdue is looked into.
        next_look, last = began + 15, "no connection"
        while (now := time.monotonic()) < began + _START_PATIENCE_SECONDS:
            with suppress(OSError):
                status, reply = attempt()
                if status == 200:
                    return reply
                last = f"status {status}, {reply[:300]!r}"
            if now > next_look:
                next_look = now + 5
                if not self.container.running():
                    raise UserError("It exited before it answered.")
            time.sleep(_POLL_SECONDS)
        raise UserError(f"It did not answer in {_START_PATIENCE_SECONDS} s. The last try: {last}")


@dataclass(frozen=True)
class Endpoint(Listening):
    container: Container

    @contextmanager
    def turn(self) -> Iterator[None]:
        """It is paused between turns, so that its idle work costs the others nothing."""
        with blamed(self.name, self.container), self.container.resumed():
            yield


@dataclass(frozen=True)
class Rig:
    cores: Sequence[int]
    rounds: int
    servers: Collection[str]
    settings: Mapping[str, str]  # more for our own programs
    source: Path | None  # to mount over the image's code
    python: str | None = None  # for the parts on GPUs
    is_rehearsal: bool = False

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.servers]

    def run(
        self, server: Server, image: Image, options: Sequence[str]
    ) -> AbstractContextManager[Container]:
        options = [f"--cpuset-cpus={','.join(map(str, self.cores))}", *options]
        if server.needs_peers:
            options.append(mount(supplies.peers(), PEERS))
        if server.ours and self.source:
            options.append(mount(self.source, "/opt/sagedock"))
        settings = {**server.settings, **(self.settings if server.ours else {})}
        return started(image.name, server.command, settings, options)

    @contextmanager
    def serve(
        self,
        name: str,
        folder: Path,
        framework: str = "pytorch",
        multi_model: bool = False,
        **variables: str,
    ) -> Iterator[Endpoint]:
        """`folder` is one model, or with `multi_model` a store of them."""
        server = SERVERS[name]
        port, settings = _settings(server, len(self.cores), multi_model, variables)
        # The host's loopback, because a published port goes through a proxy on the same cores.
        options = ["--network=host", mount(folder, STORE if multi_model else "/opt/ml/model")]
        options.append(mount(supplies.libraries(), supplies.LIBRARIES))
        image = Image(framework, "inference")
        with self.run(replace(server, settings=settings), image, options) as container:
            yield Endpoint(name, container, port)

    @contextmanager
    def serve_here(
        self,
        name: str,
        prefix: Prefix,
        folder: Path,
        multi_model: bool = False,
        cores: Sequence[int] = (),
        **variables: str,
    ) -> Iterator[Listening]:
        """Like `serve`, but as a process. An interpreter of the machine's must have the peers."""
        server, cores = SERVERS[name], cores or self.cores
        port, settings = _settings(server, len(cores), multi_model, variables)
        installs = server.needs_peers and not self.python
        peers = supplies.installed("peers.txt", prefix) if installs else "/nonexistent"
        settings = {
            key: value.replace(f"{PEERS}/python", str(peers)).replace(PACKAGE_ROOT, _CHECKOUT)
            for key, value in settings.items()
            if key != "JAVA_HOME"
        }
        settings["PATH"] = f"{peers}/bin:{prefix.environment['PATH']}"
        settings |= self.settings if server.ours else {}
        mounts = {"models" if multi_model else "model": folder}
        with processes.started(prefix, server.command, settings, cores, mounts) as process:
            yield Listening(name, process, port)


def _settings(
    server: Server, cores: int, multi_model: bool, variables: dict[str, str]
) -> tuple[int, dict[str, str]]:
    """A free port, and the variables with which the server listens there."""
    port, *spare = (_free_port() for _ in range(4))
    settings = {
        key: value.format(port=port, spare=spare, cores=cores)
        for key, value in server.settings.items()
    }
    settings["SAGEMAKER_MULTI_MODEL"] = str(multi_model).lower()
    paths = [each["PYTHONPATH"] for each in (settings, variables) if "PYTHONPATH" in each]
    return port, settings | variables | ({"PYTHONPATH": ":".join(paths)} if paths else {})


@contextmanager
def preparing(endpoint: Endpoint) -> Iterator[None]:
    """The time between an endpoint's start and its first turn."""
    with blamed(endpoint.name, endpoint.container):
        yield
        endpoint.container.pause()


def turns(rounds: Mapping[str, int]) -> Iterator[tuple[int, str]]:
    """Each round's number, with each name that has that many rounds, in a seeded random order."""
    shuffler = random.Random(0)
    for number in range(max(rounds.values(), default=0)):
        names = [name for name, count in rounds.items() if number < count]
        for name in shuffler.sample(names, len(names)):
            yield number, name


def equal_turns(names: Iterable[str], rounds: int) -> Iterator[str]:
    return (name for _, name in turns(dict.fromkeys(names, rounds)))


def _free_port() -> int:
    """Never the same one twice, since a server that is still starting has not bound its own."""
    for port in _unused_ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise UserError("No port is free.")
