"""Ordinary handlers on the GPUs. One server runs at a time, since each may want their memory."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.serving import machine, processes, supplies
from benchmarks.serving.answers import Case, read_cases
from benchmarks.serving.client import ask, demand, drive
from benchmarks.serving.containers import blamed
from benchmarks.serving.rig import Listening, Rig
from benchmarks.serving.samples import Samples
from benchmarks.serving.servers import SERVERS
from sagedock.events import say
from sagedock.images.catalogue import Image
from sagedock.images.interpreter import borrow_prefix
from sagedock.images.prefix import Prefix, ensure_prefix
from sagedock_contract import cuda
from sagedock_contract.errors import UserError

CALLERS = 32
ONE_WORKER, OPTIMIZED = "sagedock, one worker", "sagedock-optimized"
_WORKERS = "SAGEMAKER_MODEL_SERVER_WORKERS"


class Bench:
    """The interpreter, and what it lacks of the peers and libraries."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.gpus = rig, 0 if rig.is_rehearsal else cuda.driver().gpus
        if not (self.gpus or rig.is_rehearsal):
            raise UserError("CUDA finds no GPU. To try the benchmark on the CPU, add --rehearse.")
        device = "cpu" if rig.is_rehearsal else "gpu"
        if rig.python:
            self.prefix: Prefix = borrow_prefix(rig.python, Image("pytorch", "inference", device))
            self.variables = {}
        else:
            self.prefix = ensure_prefix("pytorch", device)
            self.variables = {"PYTHONPATH": str(supplies.installed("libraries.txt", self.prefix))}
        self.models = supplies.gpu_models(self.prefix, self.variables, rig.is_rehearsal)
        # The client gets a core of its own where there are enough.
        self.client_cores = rig.cores[-1:] if rig.cores[2:] else rig.cores
        self.cores = rig.cores[:-1] if rig.cores[2:] else rig.cores

    def optimized(self, folder: Path, target: Path) -> Path:
        options = {"runner": "process", "python": self.rig.python, "environment": self.variables}
        gpus = "all" if self.gpus else None
        supplies.optimized(folder / "model", read_cases(folder), target, gpus=gpus, **options)
        return target

    @contextmanager
    def serve(
        self, name: str, folder: Path, variables: Mapping[str, str], multi_model: bool = False
    ) -> Iterator[Listening]:
        hidden = {} if self.gpus else {cuda.VISIBLE: ""}
        variables = {**self.variables, **variables, **hidden, "GPUS": str(self.gpus)}
        with (
            self.rig.serve_here(
                name, self.prefix, folder, multi_model, self.cores, **variables
            ) as up,
            blamed(name, up.container),
        ):
            yield up


def load(model: str, rig: Rig) -> Samples:
    bench, samples = Bench(rig), Samples()
    folder = bench.models / model
    cases = read_cases(folder)
    # Each series, with its server and that server's further settings.
    plan: dict[str, tuple[str, dict[str, str]]]
    plan = {name: (name, {}) for name in ("sagedock", OPTIMIZED, "aws-stock", "mosec-rewritten")}
    plan[ONE_WORKER] = "sagedock", {_WORKERS: "1"}
    plan["aws-tuned"] = "aws-tuned", {_WORKERS: str(len(bench.cores))}
    with tempfile.TemporaryDirectory() as scratch:
        for series, (name, variables) in plan.items():
            if not rig.chosen(name):
                continue
            if SERVERS[name].has_jvm and not shutil.which("java"):
                say(f"{SERVERS[name].title} is left out, since this machine has no Java")
                continue
            served = folder / "model"
            if name == OPTIMIZED:
                served = bench.optimized(folder, Path(scratch, "model"))
            with bench.serve(name, served, variables) as endpoint:
                for figures in _rounds(bench, endpoint, cases):
                    samples.add(series, **figures)
    return samples


def _rounds(bench: Bench, endpoint: Listening, cases: list[Case]) -> Iterator[dict[str, float]]:
    endpoint.await_answer(cases[0])
    if not bench.rig.is_rehearsal:
        machine.await_quiet(bench.cores)
    with processes.pinned(bench.client_cores):
        drive(endpoint.port, cases, CALLERS, 1 if bench.rig.is_rehearsal else 5)
        for _ in range(bench.rig.rounds):
            alone = drive(endpoint.port, cases, 1, 0.7, lead=0.2)
            crowded = drive(endpoint.port, cases, CALLERS, 1.5, lead=0.2)
            figures = {"per_second_32": crowded.per_second, "median_ms": alone.median_seconds * 1e3}
            yield figures | ({"gpu_mebibytes": _mebibytes_used()} if bench.gpus else {})


def one_more(rig: Rig) -> Samples:
    """Each model has weights of its own, and the first is not counted."""
    bench, samples = Bench(rig), Samples()
    for name in rig.chosen("sagedock", OPTIMIZED):
        with tempfile.TemporaryDirectory() as scratch:
            models = {
                folder: bench.optimized(folder, Path(scratch, folder.name))
                if name == OPTIMIZED
                else folder / "model"
                for folder in sorted(bench.models.glob("pictures/*"))
            }
            with bench.serve(name, Path(scratch), {}, multi_model=True) as endpoint:
                endpoint.await_ping()
                loads = [_load(bench, endpoint, *pair) for pair in models.items()]
        for figures in loads[1:]:
            samples.add(name, **figures)
    return samples


def _load(bench: Bench, endpoint: Listening, folder: Path, model: Path) -> dict[str, float]:
    cases = read_cases(folder, f"/models/{folder.name}/invoke")
    order = {"model_name": folder.name, "url": str(model)}
    before, began = _mebibytes_used() if bench.gpus else 0, time.perf_counter()
    demand(endpoint.port, "POST", "/models", json.dumps(order).encode())
    ask(endpoint.port, cases[0])
    figures = {"load_ms": (time.perf_counter() - began) * 1e3}
    for case in cases:
        ask(endpoint.port, case)
    return figures | ({"gpu_mebibytes": _mebibytes_used() - before} if bench.gpus else {})


def _mebibytes_used() -> float:
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(command).split()))
