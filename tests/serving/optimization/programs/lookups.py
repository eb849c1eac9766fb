"""For each expression on its command line, the ids that its graph does not treat as PyTorch does.

An expression sees `ids`, a `table` of 5 rows, and `x`, whose number of rows varies. An error from
the graph is not caught, since on a GPU it would have ended the process.
"""

import json
import sys

import torch
from torch import nn

from sagedock_serving.executor import engines
from sagedock_serving.executor.graph import Graph
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Declined, GraphPlan
from sagedock_serving.optimization.calls import ForwardCall
from sagedock_serving.optimization.exports import Export
from sagedock_serving.optimization.weights import Weights


class Network(nn.Module):
    def __init__(self, expression):
        super().__init__()
        self.code = compile(expression, "<expression>", "eval")
        self.register_buffer("table", torch.randn(5, 2))

    def forward(self, x, ids):
        return eval(self.code, {"x": x, "ids": ids, "table": self.table, "F": nn.functional})


def disagreements(expression):
    network, call = Network(expression), ForwardCall((torch.randn(3, 2), torch.tensor([0, 1])), {})
    content, sizes = Export(network, call, {(0, 0)}).for_pytorch(Weights([]))
    plan = GraphPlan(engine="pytorch", precision="float32", shapes="True", table_sizes=sizes)
    graph = Graph(plan, engines.ENGINES["pytorch"](content, {}, engines.Options("float32", 1)))
    for number in range(-9, 9):
        inputs = torch.randn(7, 2), torch.tensor([number, 1])
        try:
            expected = network(*inputs).tolist()
        except (IndexError, RuntimeError):
            expected = None
        try:
            given = graph.run([Part([each.numpy() for each in inputs], None)])[0][0].tolist()
        except Declined:
            given = None
        if given != expected:
            yield number


with torch.no_grad():
    print(json.dumps({each: list(disagreements(each)) for each in sys.argv[1:]}))
