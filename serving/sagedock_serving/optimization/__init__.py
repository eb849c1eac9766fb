"""Runs a PyTorch module's calls on an inference engine, where that was proven to agree with it.

`search` proves and stores, for `sagedock optimize`. `serve` needs only `read` and `attach`, which
import no engine, nor PyTorch, for a model that has nothing stored.
"""

from typing import TYPE_CHECKING

from sagedock_serving.errors import describe
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.optimization import stored
from sagedock_serving.optimization.stored import CannotOptimize, ExecutorAccess, Proof
from sagedock_serving.protocol import ModuleCalls

if TYPE_CHECKING:
    from sagedock_serving.optimization.guarded import GuardedEngine


def read(artifact: OpenedArtifact, name: str) -> list[Proof]:
    try:
        return stored.read(artifact)
    except CannotOptimize as reason:
        log.warning("Model %r runs eager: %s. Run sagedock optimize again.", name, reason)
        return []


def attach(
    handler: object,
    artifact: OpenedArtifact,
    proofs: list[Proof],
    executor: ExecutorAccess,
    name: str,
) -> "list[GuardedEngine]":
    """Put each stored engine behind its module. Whatever goes wrong leaves that module eager."""
    engines = []
    for proof in proofs:
        try:
            from sagedock_serving.optimization import guarded

            module, weights = guarded.find(handler, artifact, proof)
            engines.append(guarded.install(module, weights, artifact, proof, executor)[0])
        except Exception as error:
            cause = error if isinstance(error, CannotOptimize) else describe(error)
            executor.on_failure(f"{proof.path} cannot run in the executor, as {cause}")
            log.warning("Model %r: %s runs eager: %s", name, proof.path, cause)
        else:
            log.info("Model %r: %s runs on %s", name, proof.path, engines[-1].description)
    return engines


def reports() -> list[ModuleCalls]:
    """What optimized modules have done since this was last asked, if anything."""
    if not stored.calls:
        return []
    report = ModuleCalls(dict(stored.calls), list(stored.batches))
    stored.calls.clear()
    stored.batches.clear()
    return [report]
