"""What `sagedock optimize` runs in the image, with the arguments {search,confirm} FOLDER.

FOLDER holds order.json, and gets report.json and what is to be stored. `search` proves modules one
by one. `confirm` then loads the new artifact afresh, as `serve` will, and compares whole answers
and their times.
"""

import functools
import gc
import os
import statistics
import sys
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from sagedock_contract.runtime import other_rows
from sagedock_serving import linux
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.optimization import answers, stored, timing
from sagedock_serving.protocol import (
    Chunk,
    HttpRequest,
    HttpResponse,
    Load,
    ModuleCalls,
    Report,
    RequestAnswer,
)
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, failures, process
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.service import ModelService

# How much faster the engines must make a request, together and each.
_WORTHWHILE, _NOTICEABLE = 1.1, 1.02
# Workers that leave the GPU to the executor run all other modules on the CPU.
_MOST_LEFT_TO_CPU = 0.1


class _Sample(msgspec.Struct):
    body: bytes
    headers: dict[str, str]


class _Order(msgspec.Struct):
    samples: list[_Sample]
    goal: dict[str, Any]


class _Caller(FrontSocket):
    """Takes the front's place, for one request."""

    def __init__(self, service: ModelService, sample: _Sample) -> None:
        self.response = HttpResponse(0, [], b"")
        self.used_engine = False
        headers = [(name.lower().encode(), text.encode()) for name, text in sample.headers.items()]
        service.answer([HttpRequest("sample", headers, sample.body)], self)

    def send(self, *reports: Report) -> None:
        for report in reports:
            if isinstance(report, RequestAnswer):
                self.response = report.response
            elif isinstance(report, Chunk):
                self.response.body += report.body
            elif isinstance(report, ModuleCalls):
                self.used_engine = bool(report.counts.keys() - {"eager"})

    def poll(self) -> None:
        return None


class _Model:
    def __init__(self, service: ModelService, artifact: OpenedArtifact, order: _Order) -> None:
        self.service, self.artifact, self.order = service, artifact, order

    def answer_samples(self) -> list[_Caller]:
        return [_Caller(self.service, sample) for sample in self.order.samples]


def search(model: _Model, output: Path) -> dict[str, Any]:
    from sagedock_serving.optimization.search import ModuleSearch
    from sagedock_serving.optimization.trial import Goal

    artifact, goal = model.artifact, Goal(**model.order.goal)
    root = Layout.from_environment().model
    if not artifact.folder.is_relative_to(root):
        raise UserError("The artifact holds a .mar archive. Optimize that archive directly.")
    found = ModuleSearch(model.service.handler, artifact.folder, model.answer_samples, goal)
    for number, caller in enumerate(model.answer_samples(), 1):
        if not 200 <= (response := caller.response).status < 300:
            raise UserError(
                f"The handler answers sample {number} with {response.status}: "
                f"{response.body[:400].decode(errors='replace').strip()} "
                "Correct the sample or its content type."
            )
    proofs: list[stored.Proof] = []
    modules = []
    for path, module, outcome in found.run():
        if proof := outcome.proof:
            suffix = "msgpack" if proof.engine == "pytorch" else "onnx"
            proofs.append(msgspec.structs.replace(proof, graph=f"{len(proofs)}.{suffix}"))
            (output / proofs[-1].graph).write_bytes(outcome.graph)
        modules.append(
            {
                "path": path,
                "kind": getattr(module, "original_name", type(module).__name__),
                "eager_seconds": outcome.eager_seconds,
                "measurements": outcome.measurements,
                "engine": proof and proof.engine,
                "precision": proof and proof.precision,
                "reason": outcome.reason,
                "joins": bool(proof and proof.joining),
                "pads": bool(proof and proof.joining and proof.joining.padding),
                "joining_reason": outcome.joining_reason,
            }
        )
    stored.write(output, artifact, proofs)
    reason = f"{found.share_left:.0%} of the model's work would be left to the CPU"
    is_partial = found.share_left > _MOST_LEFT_TO_CPU
    return {
        "folder": str(artifact.folder.relative_to(root) / stored.FOLDER),
        "modules": modules,
        "refused": {proof.path: reason for proof in proofs if proof.for_gpu and is_partial},
    }


class _Confirmation:
    """The stored engines behind a fresh load of the model, each with a switch."""

    def __init__(self, model: _Model) -> None:
        from sagedock_serving.optimization import guarded

        self.kept = {proof.path: proof for proof in stored.read(model.artifact)}
        self.refused: dict[str, str] = {}
        self._model, self._warm_up = model, guarded.FIRST_CHECKS
        self._switches: dict[str, Any] = {}
        found = {}
        for path, proof in list(self.kept.items()):
            try:
                found[path] = guarded.find(model.service.handler, model.artifact, proof)
            except stored.CannotOptimize as reason:
                self._refuse([path], f"after a new load, {reason}")
        self._first, self._expected = model.answer_samples(), model.answer_samples()
        self._memory: dict[str, int] = {}
        # One at a time, so that a difference is blamed on the right module.
        for path, (module, weights) in found.items():
            before = _private_memory()
            _, self._switches[path] = guarded.install(
                module, weights, model.artifact, self.kept[path]
            )
            self.require_same_answers([path])
            self._memory[path] = _private_memory() - before

    @property
    def added_memory(self) -> int:
        return max(
            0, sum(self._memory[path] for path, proof in self.kept.items() if not proof.in_executor)
        )

    def require_same_answers(self, paths: list[str]) -> None:
        for _ in range(self._warm_up):
            self._answer_with(paths)
        compared = zip(self._first, self._expected, self._answer_with(paths), strict=True)
        affected = [[each.response for each in row] for row in compared if row[-1].used_engine]
        tolerance = self.kept[paths[0]].tolerance
        if not affected:
            self._refuse(paths, "it is not the same from one load to the next")
        elif any(first != second for first, second, _ in affected):
            self._refuse(paths, "the handler answers the same request differently each time")
        elif not all(answers.agree(right, given, tolerance) for _, right, given in affected):
            self._refuse(paths, "the handler's answer would change")

    def drop_idlers(self) -> None:
        """Refuse each engine without which a request is as fast."""
        paths = list(self.kept)
        together, *without = self.race(paths, *({*paths} - {path} for path in paths))
        for path, times in zip(paths, without, strict=True):
            if timing.speedup(times, together) < _NOTICEABLE:
                self._refuse([path], "its engine does not make the whole request faster")

    def drop_those_for_gpu(self) -> None:
        for path in [path for path, proof in self.kept.items() if proof.for_gpu]:
            self._refuse([path], "another module would be left to the CPU")

    def require_gain(self, before: timing.Times, after: timing.Times) -> None:
        if not timing.is_clearly_faster(before, after, _WORTHWHILE):
            reason = f"no engine makes the whole request clearly {_WORTHWHILE - 1:.0%} faster"
            self._refuse(list(self.kept), reason)

    def race(self, *choices: Collection[str]) -> list[timing.Times]:
        return timing.race([functools.partial(self._answer_with, paths) for paths in choices])

    def _answer_with(self, paths: Collection[str]) -> list[_Caller]:
        for path, interceptor in self._switches.items():
            interceptor.is_on = path in paths
        return self._model.answer_samples()

    def _refuse(self, paths: list[str], reason: str) -> None:
        for path in paths:
            del self.kept[path]
            self.refused[path] = f"together with the others, {reason}" if paths[1:] else reason


def confirm(model: _Model, output: Path) -> dict[str, Any]:
    engines, must_gain = _Confirmation(model), not model.order.goal["engine"]
    if must_gain and len(engines.kept) > 1:
        engines.drop_idlers()
    if len(engines.kept) > 1:
        engines.require_same_answers(list(engines.kept))
    if engines.refused:
        engines.drop_those_for_gpu()
    report: dict[str, Any] = {"refused": engines.refused}
    if engines.kept:
        before, after = engines.race((), engines.kept)
        if must_gain:
            engines.require_gain(before, after)
        eager = statistics.median(before) / len(model.order.samples)
        report["eager_seconds"], report["seconds"] = eager, eager / timing.speedup(before, after)
        report["added_memory"] = engines.added_memory
    stored.write(output, model.artifact, list(engines.kept.values()))
    for graph in output.glob("[0-9]*"):
        if graph.name not in (proof.graph for proof in engines.kept.values()):
            graph.unlink()
    return report


def _private_memory() -> int:
    gc.collect()
    linux.return_free_memory()
    return linux.anonymous_memory()


def _load(folder: Path, scratch: Path) -> _Model:
    settings = replace(Settings.from_environment(), optimized=False, multi_model=False)
    if settings.hub_model:
        raise UserError("HF_MODEL_ID is set, so the artifact would not be served. Set it to ''.")
    model = Layout.from_environment().model
    # One thread, as each worker of a busy endpoint has.
    order = Load("model", str(model), str(scratch), str(scratch / "home"), 0, 1, first=True, tag=0)
    artifact, overlay = environment.provide(order, settings)
    if overlay and sys.executable != str(overlay.python):
        os.execv(overlay.python, [str(overlay.python), *sys.orig_argv[1:]])
    if overlay:
        environment.activate(overlay)
    # Proofs are made on the CPU, where workers will check them.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    worker = process.prepare(settings)
    try:
        service = worker.load(artifact, order)
    except (Exception, SystemExit) as error:
        cause = failures.of_load(error, order.name, worker.adapter).message
        raise UserError(f"The model does not load: {cause}") from None
    text = (folder / "order.json").read_bytes()
    return _Model(service, artifact, msgspec.json.decode(text, type=_Order))


def main(step: str, folder: Path) -> None:
    # Not a new one each time: this may start over, in the requirements' interpreter.
    scratch = Path(tempfile.gettempdir(), f"sagedock-optimize-{os.getpid()}")
    scratch.mkdir(exist_ok=True)
    try:
        other_rows.require("optimize")
        report = {"search": search, "confirm": confirm}[step](
            _load(folder, scratch), folder / "stored"
        )
    except (UserError, stored.CannotOptimize) as error:
        report = {"error": str(error)}
    (folder / "report.json").write_bytes(msgspec.json.encode(report))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
    # The handler's threads must not keep the process alive.
    os._exit(0)
