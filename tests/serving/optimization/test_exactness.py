"""A graph is kept from an engine that would get some of its values wrong."""

import json

import pytest

pytestmark = pytest.mark.slow

# TorchScript, where it will do, since that exports in a fraction of the time.
HANDLER = """
import json, torch
from torch import nn

class Hashing(nn.Module):
    def forward(self, ids):
        return (ids * 100003 + 34) % 1009

class Overflowing(nn.Module):
    def forward(self, ids):
        return (ids * ids * ids).float()

class Narrowing(nn.Module):
    def forward(self, ids):
        return ids.to(torch.uint8).float()

class Matching(nn.Module):
    def forward(self, ids):
        return (ids == 16777216).float()

class Top(nn.Module):
    def forward(self, ids):
        return ids.float().topk(2)[1]

class Sorted(nn.Module):
    def forward(self, ids):
        return ids.float().sort()[1]

class Least(nn.Module):
    def forward(self, ids):
        return ids.float().min(1)[1]

class TopValues(nn.Module):
    def forward(self, ids):
        return ids.float().topk(2)[0]

class Dividing(nn.Module):
    def forward(self, ids):
        return torch.div(ids * 1000003, 7, rounding_mode="floor") % 1009

class Summing(nn.Module):
    def forward(self, ids):
        return (ids * 1000000007).sum(1, keepdim=True) % 1009

def model_fn(model_dir):
    scripted = (Overflowing, Narrowing, Matching, Sorted, Least, TopValues, Summing)
    model = {kind.__name__: torch.jit.script(kind().eval()) for kind in scripted}
    return model | {kind.__name__: kind().eval() for kind in (Hashing, Top, Dividing)}

def transform_fn(model, body, content_type, accept):
    name, ids = json.loads(body)
    return json.dumps(model[name](torch.tensor([ids])).tolist()[0])
"""
ARITHMETIC, CHOICES = ("Hashing", "Overflowing", "Narrowing"), ("Top", "Sorted", "Least")
FILES = {"code/inference.py": HANDLER}


@pytest.fixture(scope="module")
def optimized(optimize):
    names = (*ARITHMETIC, *CHOICES, "Matching", "TopValues")
    return optimize(FILES, [[name, [3, 1, 2]] for name in names], "--engine=openvino")


def fault_of(optimized, name):
    return optimized.modules[f"model[{name!r}]"]["measurements"][0]["fault"]


@pytest.mark.parametrize("name", ARITHMETIC)
def test_integer_arithmetic_is_kept_from_openvino(optimized, name):
    assert "large integers" in fault_of(optimized, name)


@pytest.mark.parametrize("name", CHOICES)
def test_a_choice_among_ties_is_left_to_pytorch(optimized, name):
    assert "ties" in fault_of(optimized, name)


def test_what_is_exact_is_kept(optimized):
    assert not any(fault_of(optimized, name) for name in ("Matching", "TopValues"))


def test_large_integers_and_ties_get_pytorchs_answer(optimized, deploy):
    eager, fast = deploy(FILES), deploy(optimized.files)

    def answer(model, *request):
        return [model.invoke(json.dumps(request)).json() for _ in range(5)][-1]

    ids = [20_000, 12_345, 2_000_000]
    assert answer(fast, "Hashing", ids) == [(each * 100003 + 34) % 1009 for each in ids]
    assert answer(fast, "Top", [7] * 40) == answer(eager, "Top", [7] * 40)
    assert answer(fast, "Matching", [1, 2, 3]) == [0, 0, 0]
    assert fast.metric("sagedock_module_calls_total", engine="openvino")
    assert answer(fast, "Matching", [2**24 - 1, 2**24, 2**24 + 1]) == [0, 1, 0]


def test_onnxruntime_gets_only_the_arithmetic_that_it_does_in_integers(optimize, deploy):
    names = ("Hashing", "Dividing", "Summing", "Top")
    optimized = optimize(FILES, [[name, [3, 1, 2]] for name in names], "--engine=onnxruntime")
    assert [bool(fault_of(optimized, name)) for name in names] == [False, True, True, True]
    fast, ids = deploy(optimized.files), [20_000, -12_345, 2_000_000_000]
    answers = [fast.invoke(["Hashing", ids]).json() for _ in range(5)]
    assert answers == [[(each * 100003 + 34) % 1009 for each in ids]] * 5
    assert fast.metric("sagedock_module_calls_total", engine="onnxruntime")


def test_a_graph_of_format_1_is_checked_when_it_loads(optimize, deploy, endpoint):
    """That release kept such a graph, and recorded no trace."""
    handler = """
import json, torch
def model_fn(model_dir):
    return torch.jit.trace(Hashing(), torch.ones(1, 3).long()).eval()
def input_fn(body, content_type):
    return torch.tensor(json.loads(body))
class Hashing(torch.nn.Module):
    def forward(self, ids):
        return (ids * 100003 + 34) % 1009
"""
    files = optimize({"code/inference.py": handler}, [[[3, 1, 2]]], "--engine=onnxruntime").files
    manifest = json.loads(files[name := "sagedock-optimized/manifest.json"]) | {"format": 1}
    manifest["modules"][0] |= {"engine": "openvino", "trace": None}
    fast = deploy(files | {name: json.dumps(manifest)})
    assert "openvino is not exact" in endpoint.log()
    assert [fast.invoke([[20_000] * 3]).json() for _ in range(5)][-1] == [[2000060034 % 1009] * 3]
