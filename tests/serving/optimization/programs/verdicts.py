"""Proves each expression on its command line, and then tests the claim on real batches.

An expression sees `x` (rows, length, 4), a `mask` (rows, length) and a few layers.
`rare` is a second mask, which leaves some rows nothing to see.
"""

import json
import sys

import numpy as np
import torch
from torch import nn

from sagedock_serving.executor import joining
from sagedock_serving.optimization import batches
from sagedock_serving.optimization.calls import ForwardCall
from sagedock_serving.optimization.exports import Export


class Network(nn.Module):
    def __init__(self, expression):
        super().__init__()
        self.code = compile(expression, "<expression>", "eval")
        self.linear, self.table = nn.Linear(4, 4), nn.Embedding(100, 4)
        self.conv, self.norm = nn.Conv1d(4, 4, 3, padding=1), nn.GroupNorm(2, 4)
        self.heads = nn.MultiheadAttention(4, 2, batch_first=True)
        self.crossed = nn.MultiheadAttention(4, 2)
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x, mask):
        names = dict(self.named_children()) | {"torch": torch, "F": nn.functional}
        names |= {"x": x, "mask": mask, "m": mask[..., None], "keys": mask[:, None] == 1}
        names |= {"LOW": torch.finfo(x.dtype).min, "rare": self.linear(x)[..., :1].abs() < 0.5}
        return eval(self.code, names | {"B": x.shape[0], "L": x.shape[1], "T": x.mT})


def inputs(rows, length, scale=1):
    mask = torch.rand(rows, length) < 0.8
    mask[:, 0] = True
    return [torch.randn(rows, length, 4) * scale, mask.long()]


def holds(network, claim):
    is_padded = joining.Part([each.numpy() for each in inputs(2, 5)], claim).padded
    lengths = (3, 7, 5) if is_padded else (5, 5, 5)
    calls = [inputs(*each) for each in zip((2, 3, 2), lengths, (1, 30, 1), strict=True)]
    parts = [joining.Part([tensor.numpy() for tensor in call], claim) for call in calls]
    batch = joining.join(parts, parts[0].shapes(8, 9))
    together = joining.split([network(*map(torch.from_numpy, batch)).numpy()], parts, claim)
    return all(
        np.allclose(given, network(*call), atol=1e-3, rtol=1e-3, equal_nan=True)
        for call, [given] in zip(calls, together, strict=True)
    )


def verdict(expression):
    torch.manual_seed(0)
    network, call = Network(expression).eval(), ForwardCall(tuple(inputs(3, 5)), {})
    free = {(0, 0), (1, 0)} | (set() if "lstm" in expression else {(0, 1), (1, 1)})
    found = batches.prove(Export(network, call, free))
    if not found.joining:
        return "alone", found.reason
    if not holds(network, found.joining):
        return "WRONG", ""
    return "padded" if found.joining.padding else "rows", found.reason


with torch.no_grad():
    print(json.dumps({each: verdict(each) for each in sys.argv[1:]}))
