"""What one more model costs a multi-model endpoint, in time and in memory."""

import json
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.serving import supplies
from benchmarks.serving.answers import Case, read_cases
from benchmarks.serving.client import ask, demand, drive
from benchmarks.serving.rig import STORE, Endpoint, Rig, equal_turns, preparing, turns
from benchmarks.serving.samples import Samples

# Each of the peer's loads takes seconds, and no target depends on them.
PEER_ROUNDS = 3
FEW, MANY, SPARE = 10, 500, 5
# An idle worker then returns the memory of its activations.
_REST_SECONDS = 1.5
UNSHARED, _NO_SHARING = "sagedock, not sharing", {"SAGEDOCK_SHARE_WEIGHTS": "false"}


def pytorch(rig: Rig) -> Samples:
    return _one_more(rig, "pytorch", "store", _rounds_by_server(rig))


def vision(rig: Rig) -> Samples:
    return _one_more(rig, "pytorch", "vision", _rounds_by_server(rig))


def tensorflow(rig: Rig) -> Samples:
    return _one_more(
        rig, "tensorflow", "store", dict.fromkeys(rig.chosen("sagedock"), 2 * rig.rounds)
    )


def heads(rig: Rig) -> Samples:
    if not rig.chosen("sagedock"):
        return Samples()
    # Each round needs a head that is not loaded yet, and the first load is not a round.
    rounds = min(rig.rounds, _model_count(supplies.models("real") / "heads") - 1)
    return _one_more(rig, "real", "heads", {"sagedock": rounds, UNSHARED: rounds})


def _rounds_by_server(rig: Rig) -> dict[str, int]:
    rounds = {"sagedock": 2 * rig.rounds, "aws-tuned": min(rig.rounds, PEER_ROUNDS)}
    return {name: rounds[name] for name in rig.chosen(*rounds)}


def many(rig: Rig) -> Samples:
    """An endpoint that holds 500 models, beside one that holds 10."""
    samples = Samples()
    if not rig.chosen("sagedock"):
        return samples
    store = supplies.models("pytorch") / "store"
    endpoints, cases = {}, {}
    with ExitStack() as stack:
        for count in (FEW, MANY):
            name = f"{count} models"
            endpoint = stack.enter_context(rig.serve("sagedock", store, multi_model=True))
            with preparing(endpoint):
                endpoint.await_ping()
                cases[name] = [_load(endpoint, store, number)[1][0] for number in range(count)]
            endpoints[name] = endpoint
        for name in equal_turns(endpoints, rig.rounds):
            endpoint = endpoints[name]
            with endpoint.turn():
                same_ten = drive(endpoint.port, cases[name][:FEW], 1, 0.5, lead=0.2)
                each_in_turn = drive(endpoint.port, cases[name], 1, 0.7)
                loads = [_load_and_unload(endpoint, store, MANY + spare) for spare in range(SPARE)]
            samples.add(
                name,
                load_ms=statistics.median(loads) * 1e3,
                median_ms=same_ten.median_seconds * 1e3,
                rotating_ms=each_in_turn.median_seconds * 1e3,
            )
    return samples


def _one_more(rig: Rig, kind: str, store_name: str, rounds: dict[str, int]) -> Samples:
    """Each round adds a model. The first is not counted, as it includes one-time costs."""
    samples = Samples()
    if not rounds:
        return samples
    store, framework = supplies.models(kind) / store_name, "pytorch" if kind == "real" else kind
    endpoints = {}
    with ExitStack() as stack:
        for name in rounds:
            server, own = (name, {}) if name != UNSHARED else ("sagedock", _NO_SHARING)
            endpoint = stack.enter_context(rig.serve(server, store, framework, True, **own))
            with preparing(endpoint):
                endpoint.await_ping()
                drive(endpoint.port, _load(endpoint, store, 0)[1], 1, 0.1)
                time.sleep(_REST_SECONDS)
            endpoints[name] = endpoint
        for number, name in turns(rounds):
            endpoint = endpoints[name]
            with endpoint.turn():
                before = endpoint.container.mebibytes()
                seconds, cases = _load(endpoint, store, number + 1)
                # A forked worker copies more pages as it is used.
                drive(endpoint.port, cases, 1, 0.1)
                time.sleep(_REST_SECONDS if kind == "real" else 0)
                added = endpoint.container.mebibytes() - before
            samples.add(name, load_ms=seconds * 1e3, mebibytes=added)
    return samples


def _model_count(store: Path) -> int:
    return sum(1 for _ in store.iterdir())


def _load(endpoint: Endpoint, store: Path, number: int) -> tuple[float, list[Case]]:
    """Seconds to load a model and have its first answer, and its cases."""
    folder = number % _model_count(store)
    cases = read_cases(store / str(folder), f"/models/m{number}/invoke")
    order = json.dumps({"model_name": f"m{number}", "url": f"{STORE}/{folder}/model"}).encode()
    started = time.perf_counter()
    demand(endpoint.port, "POST", "/models", order)
    ask(endpoint.port, cases[0])
    return time.perf_counter() - started, cases


def _load_and_unload(endpoint: Endpoint, store: Path, number: int) -> float:
    seconds, _ = _load(endpoint, store, number)
    demand(endpoint.port, "DELETE", f"/models/m{number}")
    return seconds
