"""What `sagedock optimize` runs in the image, with the arguments {search,confirm} FOLDER.

FOLDER holds order.json, and gets report.json and what is to be stored. `search` proves modules one
by one. `confirm` then loads the new artifact afresh, as `serve` will, and compares whole answers.
"""

import gc
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from sagedock_serving import linux
from sagedock_serving.handling.artifact import Artifact
from sagedock_serving.optimization import answers, stored
from sagedock_serving.protocol import Answer, Chunk, Load, ModuleCalls, Report, Request, Response
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, failures, process
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.service import Service


class _Sample(msgspec.Struct):
    body: bytes
    headers: dict[str, str]


class _Order(msgspec.Struct):
    samples: list[_Sample]
    goal: dict[str, Any]


class _Caller(FrontSocket):
    """Takes the front's place, for one request."""

    def __init__(self, service: Service, sample: _Sample) -> None:
        self.response = Response(0, [], b"")
        self.used_engine = False
        headers = [(name.lower().encode(), text.encode()) for name, text in sample.headers.items()]
        service.answer([Request("sample", headers, sample.body)], self)

    def send(self, *reports: Report) -> None:
        for report in reports:
            if isinstance(report, Answer):
                self.response = report.response
            elif isinstance(report, Chunk):
                self.response.body += report.body
            elif isinstance(report, ModuleCalls):
                self.used_engine = bool(report.counts.keys() - {"eager"})

    def poll(self) -> None:
        return None


class _Model:
    def __init__(self, service: Service, artifact: Artifact, order: _Order) -> None:
        self.service, self.artifact, self.order = service, artifact, order

    def answer_samples(self) -> list[_Caller]:
        return [_Caller(self.service, sample) for sample in self.order.samples]


def search(model: _Model, output: Path) -> dict[str, Any]:
    from sagedock_serving.optimization.search import Search
    from sagedock_serving.optimization.trial import Goal

    artifact, goal = model.artifact, Goal(**model.order.goal)
    root = Layout.from_environment().model
    if not artifact.folder.is_relative_to(root):
        raise UserError("The artifact holds a .mar archive. Optimize that archive directly.")
    found = Search(model.service.handler, artifact.folder, model.answer_samples, goal)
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
            proofs.append(msgspec.structs.replace(proof, graph=f"{len(proofs)}.onnx"))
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
            }
        )
    stored.write(output, artifact, proofs)
    return {"folder": str(artifact.folder.relative_to(root) / stored.FOLDER), "modules": modules}


def confirm(model: _Model, output: Path) -> dict[str, Any]:
    from sagedock_serving.optimization import guarded
    from sagedock_serving.optimization.timing import race

    artifact, kept, refused = model.artifact, [], {}
    first, expected = model.answer_samples(), model.answer_samples()
    steady = [one.response == other.response for one, other in zip(first, expected, strict=True)]
    [before], memory = race([model.answer_samples]), _private_memory()

    def require_same_answers(proof: stored.Proof) -> None:
        for _ in range(guarded.FIRST_CHECKS):
            model.answer_samples()
        compared = zip(expected, model.answer_samples(), steady, strict=True)
        affected = [(one, other, ok) for one, other, ok in compared if other.used_engine]
        if not affected:
            raise stored.Unproven("it is not the same from one load to the next")
        for one, other, is_steady in affected:
            if not is_steady:
                raise stored.Unproven("the handler answers the same request differently each time")
            if not answers.agree(one.response, other.response, proof.tolerance):
                raise stored.Unproven("the handler's answer would change")

    # One at a time, so that a difference is blamed on the right module.
    interceptors = []
    for proof in stored.read(artifact):
        try:
            _, interceptor = guarded.install(model.service.handler, artifact, proof)
            try:
                require_same_answers(proof)
            finally:
                interceptor.remove()
        except stored.Unproven as reason:
            refused[proof.path] = str(reason)
        else:
            kept.append(proof)
            interceptors.append(interceptor)
    for interceptor in interceptors:
        interceptor.insert()
    try:
        if len(kept) > 1:
            require_same_answers(kept[0])
    except stored.Unproven as reason:
        refused |= {proof.path: f"together with the others, {reason}" for proof in kept}
        kept = []
    [after], count = race([model.answer_samples]), len(expected)
    stored.write(output, artifact, kept)
    for graph in output.glob("*.onnx"):
        if graph.name not in (proof.graph for proof in kept):
            graph.unlink()
    return {
        "refused": refused,
        "eager_seconds": before / count,
        "seconds": after / count,
        "added_memory": max(0, _private_memory() - memory),
    }


def _private_memory() -> int:
    gc.collect()
    linux.return_free_memory()
    return linux.anonymous_memory()


def _load(folder: Path, scratch: Path) -> _Model:
    settings = replace(Settings.from_environment(), optimized=False, multi_model=False)
    model = Layout.from_environment().model
    # One thread, as each worker of a busy endpoint has.
    order = Load("model", str(model), str(scratch), str(scratch / "home"), 0, 1, first=True, tag=0)
    artifact, overlay = environment.provide(order, settings)
    if overlay and sys.executable != str(overlay.python):
        os.execv(overlay.python, [str(overlay.python), *sys.orig_argv[1:]])
    if overlay:
        environment.activate(overlay)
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
        report = {"search": search, "confirm": confirm}[step](
            _load(folder, scratch), folder / "stored"
        )
    except (UserError, stored.Unproven) as error:
        report = {"error": str(error)}
    (folder / "report.json").write_bytes(msgspec.json.encode(report))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
    # The handler's threads must not keep the process alive.
    os._exit(0)
