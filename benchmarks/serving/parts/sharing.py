"""What is saved by holding weights and making imports once."""

import json
import re
import tempfile
import time
from pathlib import Path

from benchmarks.serving import machine, supplies
from benchmarks.serving.answers import read_cases
from benchmarks.serving.client import ask, demand, drive
from benchmarks.serving.containers import blamed
from benchmarks.serving.rig import STORE, Rig, equal_turns
from benchmarks.serving.samples import Samples

LIBRARIES = ("scikit-learn", "timm", "transformers")


def workers(rig: Rig) -> Samples:
    """Each endpoint runs alone, since a page that two containers map counts half for each."""
    samples = Samples()
    if not rig.chosen("sagedock"):
        return samples
    wide, resnet = (supplies.models("real") / name for name in ("wide", "resnet"))
    with tempfile.TemporaryDirectory() as scratch:
        supplies.optimized(resnet / "model", read_cases(resnet), fast := Path(scratch, "model"))
        for name, count, folder, model in (
            ("300 MB, 1 worker", 1, wide, wide / "model"),
            ("300 MB, 4 workers", 4, wide, wide / "model"),
            ("ResNet-18, 2 workers", 2, resnet, resnet / "model"),
            ("ResNet-18, 2 workers, optimized", 2, resnet, fast),
        ):
            cases, settings = read_cases(folder), {"SAGEMAKER_MODEL_SERVER_WORKERS": str(count)}
            with (
                rig.serve("sagedock", model, "pytorch", False, **settings) as endpoint,
                blamed(name, endpoint.container),
            ):
                endpoint.await_answer(cases[0])
                machine.await_quiet(rig.cores)
                drive(endpoint.port, cases, 8, 1)
                samples.add(name, mebibytes=endpoint.container.mebibytes())
    return samples


def imports(rig: Rig) -> Samples:
    """A second model's load, less the time in its model_fn."""
    samples = Samples()
    if not rig.chosen("sagedock"):
        return samples
    store = supplies.models("real") / "imports"
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{supplies.LIBRARIES}/wheels"}
    with (
        rig.serve("sagedock", store, "pytorch", True, **offline) as endpoint,
        blamed("sagedock", endpoint.container),
    ):

        def load(library: str, name: str) -> float:
            order = {"model_name": name, "url": f"{STORE}/{library}/model"}
            started = time.perf_counter()
            demand(endpoint.port, "POST", "/models", json.dumps(order).encode())
            seconds = time.perf_counter() - started
            ask(endpoint.port, read_cases(store / library, f"/models/{name}/invoke")[0])
            return seconds

        endpoint.await_ping()
        for library in LIBRARIES:
            load(library, library)
        machine.await_quiet(rig.cores)
        for library in equal_turns(LIBRARIES, rig.rounds):
            seconds = load(library, "second")
            own = float(re.findall(r"model_fn took (\S+)", endpoint.container.log())[-1])
            samples.add(library, model_fn_ms=own * 1e3, beyond_ms=(seconds - own) * 1e3)
            demand(endpoint.port, "DELETE", "/models/second")
    return samples
