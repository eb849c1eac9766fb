"""What `serve` and `transform` add to a library that is called directly, in each format."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import sagedock
from benchmarks.serving import processes, supplies
from benchmarks.serving.answers import BadAnswer, matches, read_cases
from benchmarks.serving.client import demand, drive
from benchmarks.serving.containers import blamed, program
from benchmarks.serving.rig import Rig, equal_turns
from benchmarks.serving.samples import Samples
from sagedock.images.prefix import ensure_prefix

# Each library's title, and the framework that serves it.
LIBRARIES = {
    "torch": ("PyTorch", "pytorch"),
    "tensorflow": ("TensorFlow", "tensorflow"),
    "chainer": ("Chainer", "chainer"),
    "sklearn": ("scikit-learn", "tabular"),
    "xgboost": ("XGBoost", "tabular"),
}
ALLOWANCE_MS = 0.4
DIRECT = "The library called directly"
_SECONDS = 0.3


def requests(rig: Rig) -> Samples:
    samples = Samples()
    for library, (title, _) in LIBRARIES.items() if rig.chosen("sagedock") else ():
        for case, figures in _rounds(rig, library):
            samples.add(f"{title}, {case}", **figures)
    return samples


def _rounds(rig: Rig, library: str) -> Iterator[tuple[str, dict[str, float]]]:
    """The model and the direct calls each have a worker with one thread, on one endpoint."""
    prefix = ensure_prefix(LIBRARIES[library][1])
    root = supplies.formats(library, prefix)
    with (
        rig.serve_here("sagedock", prefix, root, multi_model=True) as endpoint,
        blamed(library, endpoint.container),
    ):
        port, process = endpoint.port, endpoint.container
        assert isinstance(process, processes.Process)
        endpoint.await_ping()
        for name in ("model", "direct"):
            order = {"model_name": name, "url": str(root / name)}
            demand(port, "POST", "/models", json.dumps(order).encode())
        folders = sorted(root.glob("cases/*"))
        cases = {each.name: read_cases(each, "/models/model/invoke") for each in folders}

        def direct(case: str, seconds: float) -> float:
            body = json.dumps([case, seconds]).encode()
            return float(demand(port, "POST", "/models/direct/invoke", body)) * 1e3

        for case in cases:
            drive(port, cases[case], 1, 0.05)
            direct(case, 0.05)
        for case in equal_turns(cases, rig.rounds):
            before = process.cpu_seconds()
            load = drive(port, cases[case], 1, _SECONDS)
            served = (process.cpu_seconds() - before) / load.requests * 1e3
            alone = direct(case, _SECONDS)
            figures = {"median_ms": load.median_seconds * 1e3, "cpu_ms": served, "direct_ms": alone}
            yield case, figures | {"ratio": max(0, served - ALLOWANCE_MS) / alone}


def transform(rig: Rig) -> Samples:
    """XGBoost on a file of CSV. Both times include starting Python and loading the model."""
    samples = Samples()
    if not rig.chosen("sagedock"):
        return samples
    prefix = ensure_prefix("tabular")
    root = supplies.formats("xgboost", prefix)
    model, rows = root / "model", root / "rows.csv"
    for _ in range(rig.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            began, right = time.perf_counter(), Path(scratch, "right")
            arguments = ["transform", *map(str, (model, rows, right))]
            processes.run(prefix, [*program("formats"), *arguments], {})
            samples.add(DIRECT, seconds=time.perf_counter() - began)
            began = time.perf_counter()
            options = {"framework": "tabular", "runner": "process", "environment": rig.settings}
            job = sagedock.TransformJob(model, rows, scratch, quiet=True, **options)  # type: ignore[arg-type]
            if failures := sagedock.transform(job).failures:
                raise BadAnswer(f"The transform failed: {failures}")
            samples.add("sagedock", seconds=time.perf_counter() - began)
            if not matches(_numbers(Path(scratch, "rows.csv.out")), _numbers(right)):
                raise BadAnswer("The transform's answers differ from the library's.")
    return samples


def _numbers(path: Path) -> list[float]:
    return list(map(float, path.read_text().split()))
