"""A `serve` of our own, in a container or as a plain process, with a probe beside it."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sagedock.checking.sample import Sample
from sagedock.images.catalogue import Image
from sagedock.images.engine import has_image, require_engine, run_docker
from sagedock.images.prefix import ensure_prefix
from sagedock.optimizing import optimize
from sagedock_contract import archives
from sagedock_contract.errors import UserError

MEMORY_LIMIT = 1 << 30
# Workers outlive the zygotes that are killed, so three copies of torch leave an executor no room.
_MEMORY_WITH_AN_EXECUTOR = MEMORY_LIMIT + (256 << 20)
_INSIDE = Path(__file__).with_name("inside")
_PROBE = (_INSIDE / "probe.py").read_text()
_STARTUP_SECONDS = 300


class Process(NamedTuple):
    pid: int
    role: str
    """front, zygote, worker, executor or other"""
    busy: bool
    started: int
    memory: int
    descriptors: int
    files: int
    """For the front, the entries in its temporary folder and in a /dev/shm of its own."""


class Probe:
    def __init__(self, program: asyncio.subprocess.Process) -> None:
        self._program = program
        self._turn = asyncio.Lock()

    async def census(self) -> list[Process]:
        return await self._ask([])

    async def signal(self, pid: int, number: int) -> bool:
        """Whether the server had such a process."""
        return any(process.pid == pid for process in await self._ask([pid, number]))

    async def _ask(self, order: list[int]) -> list[Process]:
        assert self._program.stdin
        assert self._program.stdout
        async with self._turn:
            self._program.stdin.write(json.dumps(order).encode() + b"\n")
            if not (line := await self._program.stdout.readline()):
                raise ConnectionError("the probe has ended, so the container probably has")
        return [Process(**each) for each in json.loads(line)]


@dataclass
class Server:
    port: int
    store: str
    """The folder of models, as the server sees it."""
    limited: bool
    """Whether it has a memory limit."""
    probe: Probe
    program: asyncio.subprocess.Process


@asynccontextmanager
async def serving(
    runner: str, source: Path | None, settings: Mapping[str, str], folder: Path, optimized: bool
) -> AsyncIterator[Server]:
    """A server that is listening, though perhaps not ready. It logs to serve.log in `folder`."""
    base, port = _write_models(folder / "ml"), _free_port()
    if optimized:
        await asyncio.to_thread(_optimize, base / "models/joined", runner, source)
    settings = {
        **settings,
        "SAGEDOCK_BIND_ADDRESS": "127.0.0.1",
        "SAGEMAKER_BIND_TO_PORT": f"{port}",
    }
    async with AsyncExitStack() as stack:
        log = stack.enter_context((folder / "serve.log").open("wb"))
        if runner == "docker":
            name = f"sagedock-soak-{uuid.uuid4().hex[:12]}"
            memory = _MEMORY_WITH_AN_EXECUTOR if optimized else MEMORY_LIMIT
            command, environment = _docker_run(name, base, source, settings, memory), None
        else:
            command, environment = ["serve"], _environment(base, source, settings)
        program = await stack.enter_async_context(
            running(*command, env=environment, stdout=log, stderr=log)
        )
        if runner == "docker":
            stack.callback(run_docker, "rm", "--force", name)
            python, front, store = ["docker", "exec", "-i", name, "python"], 1, "/opt/ml/models"
        else:
            python, front, store = [sys.executable], program.pid, str(base / "models")
        await _await_port(port, program)
        probe = await stack.enter_async_context(probing(python, front))
        yield Server(port, store, runner == "docker", probe, program)


@asynccontextmanager
async def probing(python: list[str], front: int) -> AsyncIterator[Probe]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    async with running(*python, "-S", "-c", _PROBE, str(front), limit=1 << 24, **pipes) as program:
        yield Probe(program)


@asynccontextmanager
async def running(*command: str, **options: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    # In a session of its own, so that Ctrl-C reaches us alone and we can clean up.
    program = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    try:
        yield program
    finally:
        if program.returncode is None:
            program.kill()
        await program.wait()


def _docker_run(
    name: str, base: Path, source: Path | None, settings: Mapping[str, str], memory: int
) -> list[str]:
    require_engine()
    if not has_image(image := Image("pytorch", "inference").name):
        raise UserError(f"There is no image {image} here. Get it with: sagedock build pytorch")
    return [
        *("docker", "run", "--pull=never", "--log-driver=none", f"--name={name}"),
        # The proxy behind a published port would accept connections in the server's place.
        "--network=host",
        *(f"--memory={memory}", f"--memory-swap={memory}"),
        f"--volume={base}:/opt/ml:ro",
        *([f"--volume={source}:/opt/sagedock:ro"] if source else []),
        *(f"--env={variable}={value}" for variable, value in settings.items()),
        *(image, "serve"),
    ]


def _environment(base: Path, source: Path | None, settings: Mapping[str, str]) -> dict[str, str]:
    return {
        **ensure_prefix("pytorch").environment,
        **settings,
        **({"SAGEDOCK_HOME": str(source)} if source else {}),
        "SAGEMAKER_BASE_DIR": str(base),
        "TMPDIR": tempfile.mkdtemp(dir=base.parent),
    }


def _write_models(base: Path) -> Path:
    scripts = {f"models/{name}": name for name in ("plain", "puppet", "greedy", "messy", "joined")}
    for folder, script in {**scripts, "model": "puppet"}.items():
        code = base / folder / "code"
        shutil.copytree(_INSIDE, code / "inside", ignore=shutil.ignore_patterns("__pycache__"))
        (code / "inference.py").write_text(f"from inside.{script} import *\n")
    return base


def _optimize(model: Path, runner: str, source: Path | None) -> None:
    samples = [
        Sample(json.dumps([[0, *range(width)]]).encode(), "application/json") for width in (4, 12)
    ]
    archive = model.with_suffix(".tar.gz")
    mounts = [f"{source}:/opt/sagedock:ro"] if source and runner == "docker" else []
    optimize(model, archive, samples, engine="onnxruntime", runner=runner, volumes=mounts)
    shutil.rmtree(model)
    archives.unpack(archive, model)


async def _await_port(port: int, program: asyncio.subprocess.Process) -> None:
    async with asyncio.timeout(_STARTUP_SECONDS):
        while program.returncode is None:
            with socket.socket() as caller:
                if caller.connect_ex(("127.0.0.1", port)) == 0:
                    return
            await asyncio.sleep(0.05)
    raise ConnectionError(f"serve exited with code {program.returncode} before it listened")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
