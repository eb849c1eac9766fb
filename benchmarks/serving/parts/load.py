"""Latency for one caller and throughput for 16, on one model."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.serving import machine, supplies
from benchmarks.serving.answers import Case, read_cases
from benchmarks.serving.client import ask, demand, drive
from benchmarks.serving.containers import blamed
from benchmarks.serving.rig import Endpoint, Rig, equal_turns
from benchmarks.serving.samples import Samples
from benchmarks.serving.servers import HUGGING_FACE, SERVERS

CALLERS = 16
_FOR_PYTORCH = [name for name in SERVERS if name not in HUGGING_FACE]


@dataclass(frozen=True)
class Plan:
    """The servers to measure, and how many seconds each phase lasts."""

    servers: tuple[str, ...]
    warm_up: float
    jvm_warm_up: float
    lead: float
    alone: float
    crowded: float
    framework: str = "pytorch"


def small(rig: Rig) -> Samples:
    by_hand = ("mosec-converted", "mosec-rewritten")
    servers = tuple(name for name in _FOR_PYTORCH if name not in by_hand)
    plan = Plan(servers, warm_up=1, jvm_warm_up=17, lead=0.15, alone=0.5, crowded=1.5)
    return _measure(rig, supplies.models("pytorch") / "small", plan)


def real(model: str, rig: Rig) -> Samples:
    servers = tuple(
        name for name in _FOR_PYTORCH if name != "floor" and not name.endswith("-batch")
    )
    plan = Plan(servers, warm_up=2, jvm_warm_up=5, lead=0.2, alone=0.7, crowded=2)
    installed = {"PYTHONPATH": f"{supplies.LIBRARIES}/site-packages"}
    return _measure(rig, supplies.models("real") / model, plan, installed)


def classifier(rig: Rig) -> Samples:
    servers = ("sagedock", "sagedock-optimized", *HUGGING_FACE)
    plan = Plan(
        servers, warm_up=3, jvm_warm_up=5, lead=0.2, alone=0.5, crowded=2, framework="huggingface"
    )
    return _measure(rig, supplies.models(plan.framework) / "classifier", plan)


def _measure(rig: Rig, folder: Path, plan: Plan, variables: Mapping[str, str] = {}) -> Samples:
    cases, samples, endpoints = read_cases(folder), Samples(), {}
    with ExitStack() as stack:
        fast = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        if rig.chosen("sagedock-optimized", "mosec-converted"):
            options = {} if plan.framework == "pytorch" else {"framework": plan.framework}
            engine = supplies.optimized(folder / "model", cases, fast, **options)
        for name in rig.chosen(*plan.servers):
            model = fast if name == "sagedock-optimized" else folder / "model"
            own = {**variables, **({"ENGINE": engine} if name == "mosec-converted" else {})}
            serving = rig.serve(name, model, plan.framework, False, **own)
            endpoints[name] = stack.enter_context(serving)
        for endpoint in endpoints.values():
            with blamed(endpoint.name, endpoint.container):
                endpoint.await_answer(cases[0])
        # Only now, so that no server is paused with a second worker still loading.
        machine.await_quiet(rig.cores)
        for endpoint in endpoints.values():
            endpoint.container.pause()
        for endpoint in endpoints.values():
            with endpoint.turn():
                _warm_up(endpoint, cases, plan)
        for name in equal_turns(endpoints, rig.rounds):
            with endpoints[name].turn():
                samples.add(name, **_round(endpoints[name], cases, plan))
    return samples


def _warm_up(endpoint: Endpoint, cases: list[Case], plan: Plan) -> None:
    if endpoint.name == "floor":
        for case in cases[1:]:
            ask(endpoint.port, case)
    else:
        seconds = plan.jvm_warm_up if SERVERS[endpoint.name].has_jvm else plan.warm_up
        drive(endpoint.port, cases, CALLERS, seconds)


def _round(endpoint: Endpoint, cases: list[Case], plan: Plan) -> dict[str, float]:
    if endpoint.name == "floor":
        seconds = json.loads(demand(endpoint.port, "POST", "/loop", b"%f" % plan.alone))
        return {"median_ms": seconds * 1e3}
    alone = drive(endpoint.port, cases, 1, plan.alone, plan.lead)
    crowded = drive(endpoint.port, cases, CALLERS, plan.crowded, plan.lead)
    return {
        "per_second": crowded.per_second,
        "median_ms": alone.median_seconds * 1e3,
        "crowded_p99_ms": crowded.p99_seconds * 1e3,
        "client_us": crowded.client_seconds * 1e6,
    }
