"""A small text model with an ordinary handler, for the tests of the executor."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagedock_contract.runtime import limits
from support.waiting import wait_until

# A request is a list of token ids, or Python to evaluate.
HANDLER = """
import json, os, sys
import torch
from torch import nn

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(200, 128)
        self.attention = nn.MultiheadAttention(128, 4, batch_first=True)
        self.head = nn.Sequential(nn.Linear(128, 4096), nn.ReLU(), nn.Linear(4096, 3))

    def forward(self, ids, mask):
        x = self.words(ids)
        x = self.head(x + self.attention(x, x, x, key_padding_mask=mask == 0)[0])
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

def model_fn(model_dir):
    torch.manual_seed(int(os.environ.get("SEED", 0)))
    assert not os.environ.get("FAIL_WHEN_HIDDEN") or os.environ["CUDA_VISIBLE_DEVICES"]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return {"text": Text().to(device).eval(), "device": device}

def transform_fn(model, body, content_type, accept):
    if isinstance(request := json.loads(body), str):
        return json.dumps(eval(request))
    ids = torch.tensor([request], device=model["device"])
    with torch.no_grad():
        return json.dumps(model["text"](ids, torch.ones_like(ids))[0].tolist())
"""
FILES = {"code/inference.py": HANDLER}
SAMPLES = [[5, 17, 3, 150, 9], [8, 1, 40, 41, 199, 0, 7]]
ONE_LANE = {"OMP_NUM_THREADS": str(limits.cpu_count())}
"""Each call takes every core, so that calls must wait however many cores there are."""
_choose = random.Random(0)
SENTENCES = [_choose.choices(range(200), k=_choose.randint(1, 20)) for _ in range(96)]


def ask_all(client, requests=SENTENCES, model=None):
    """The replies, to 16 callers at once."""
    with ThreadPoolExecutor(16) as callers:
        return list(
            callers.map(lambda each: client.invoke(json.dumps(each), model=model), requests)
        )


def assert_agree(replies, right, tolerance=1e-4):
    for reply, expected in zip(replies, right, strict=True):
        assert reply.json() == pytest.approx(expected, abs=tolerance)


def ask_until(client, right, tolerance=1e-4, **labels):
    """Ask, and check each answer, until the executor has answered a call with these labels."""
    before = executed(client, **labels)

    def has_happened():
        assert_agree(ask_all(client), right, tolerance)
        return executed(client, **labels) > before

    wait_until(has_happened, f"a call with {labels}")


def executed(client, model="model", **labels):
    """How many calls the executor has answered, of those with these labels."""
    ways = [{"joined": j, "captured": c} for j in ("true", "false") for c in ("true", "false")]
    chosen = (way for way in ways if way | labels == way)
    name = "sagedock_executor_calls_total"
    return sum(client.metric(name, model=model, **way) or 0 for way in chosen)


def executors(log):
    """The process id of each that has been started."""
    return list(map(int, re.findall(r"Started the executor \(process (\d+)\)", log)))
