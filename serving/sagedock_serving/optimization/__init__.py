"""Runs a PyTorch module's calls on an inference engine, where that was proven to agree with it.

`search` proves and stores, for `sagedock optimize`. `attach` is all that `serve` needs, and it
imports no engine, nor PyTorch, for a model that has nothing stored.
"""

from typing import TYPE_CHECKING

from sagedock_serving.errors import describe
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.optimization import stored
from sagedock_serving.optimization.stored import CannotOptimize
from sagedock_serving.protocol import ModuleCalls

if TYPE_CHECKING:
    from sagedock_serving.optimization.guarded import GuardedEngine


def attach(handler: object, artifact: OpenedArtifact, name: str) -> "list[GuardedEngine]":
    """Put each stored engine behind its module. Whatever goes wrong leaves that module eager."""
    try:
        proofs = stored.read(artifact)
    except CannotOptimize as reason:
        log.warning("Model %r runs eager: %s. Run sagedock optimize again.", name, reason)
        return []
    engines = []
    for proof in proofs:
        try:
            from sagedock_serving.optimization import guarded

            module, weights = guarded.find(handler, artifact, proof)
            engines.append(guarded.install(module, weights, artifact, proof)[0])
        except Exception as error:
            cause = error if isinstance(error, CannotOptimize) else describe(error)
            log.warning("Model %r: %s runs eager: %s", name, proof.path, cause)
        else:
            log.info("Model %r: %s runs on %s, %s", name, proof.path, proof.engine, proof.precision)
    return engines


def reports() -> list[ModuleCalls]:
    """What optimized modules have done since this was last asked, if anything."""
    if not stored.calls:
        return []
    counts = dict(stored.calls)
    stored.calls.clear()
    return [ModuleCalls(counts)]
