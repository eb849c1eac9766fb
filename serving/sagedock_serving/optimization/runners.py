"""Where a graph runs: in the executor, or else in the worker itself."""

import hashlib
import re

import msgspec
import numpy as np
import torch

from sagedock_serving.executor import engines
from sagedock_serving.executor.channel import Open, Opened, Ran, bytes_of
from sagedock_serving.executor.client import InExecutor
from sagedock_serving.executor.graph import Graph, Sizes
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Arrays, Declined, GraphPlan
from sagedock_serving.logs import log
from sagedock_serving.optimization.calls import as_array
from sagedock_serving.optimization.stored import ExecutorAccess, Proof
from sagedock_serving.optimization.weights import Weights


class InWorker:
    def __init__(self, plan: GraphPlan, graph: bytes, named: engines.Tensors) -> None:
        options = engines.Options(plan.precision, torch.get_num_threads())
        self.graph = Graph(plan, engines.ENGINES[plan.engine](graph, named, options))
        self.opened = Opened(is_on_gpu=False, rounding=0)

    def run(self, inputs: Arrays) -> tuple[Ran, Arrays]:
        return Ran(), self.graph.run([Part(inputs, None)])[0]

    def vouch(self, sizes: Sizes) -> None:
        return

    def close(self) -> None:
        return


Runner = InWorker | InExecutor


def start(proof: Proof, graph: bytes, weights: Weights, executor: ExecutorAccess | None) -> Runner:
    positions = set(map(int, re.findall(rb"%b(\d+)_" % engines.WEIGHT.encode(), graph)))
    named = {engines.weight_name(each): as_array(weights.tensors[each]) for each in positions}
    if executor and proof.in_executor:
        try:
            return _connect(proof, graph, named, executor)
        except (OSError, Declined) as error:
            executor.on_failure(f"the executor cannot run {proof.path} ({error})")
            log.warning("%s stays in its worker, as the executor failed: %s", proof.path, error)
    return InWorker(proof, graph, named)


def _connect(
    proof: Proof, graph: bytes, named: engines.Tensors, executor: ExecutorAccess
) -> InExecutor:
    threads, tf32 = torch.get_num_threads(), _allows_tf32()
    key = hashlib.sha256(msgspec.json.encode([proof, threads, tf32], order="deterministic") + graph)
    small, large = {}, {}
    for name, array in named.items():
        if path := executor.store(bytes_of(array)):
            large[name] = str(path), (array.dtype.str, array.shape)
        else:
            small[name] = array
    order = Open(key.hexdigest(), proof, list(small), large, threads, tf32)
    arrays = [np.frombuffer(graph, np.uint8), *small.values()]
    return InExecutor(executor.address, order, arrays, executor.patience)


def _allows_tf32() -> bool:
    """Whether the handler has left cuDNN's default as it is."""
    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:  # it has set each kind of layer apart
        return False
