"""Whatever was not proven is answered by PyTorch."""

import json
import os
import re

import pytest

from support.text_network import executors

pytestmark = pytest.mark.slow

# A request is Python, which may change anything, and leaves its answer in `y`.
HANDLER = """
import copy, json, os, threading
import torch
import settings.live
from torch import nn

OFFSET = 0.0

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout, self.gain = nn.Linear(64, 64), nn.Dropout(1.0), 1.0
        self.options = {"floor": -9.0}

    def forward(self, x, negate=False):
        y = self.dropout(self.layer(x.float())).clamp(min=self.options["floor"])
        y = y * self.gain + OFFSET + getattr(settings.live, "shift")
        return -y if negate or len(x) > 8 else y

class Counting(Net):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.layer(x) + self.calls

class Averaging(Net):
    def forward(self, x):
        return self.layer.bias.data.add_(1) + x

class Noisy(Net):
    def forward(self, x):
        return self.layer(x) + torch.rand(1)

class ByValue(Net):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x * 3

class InPlace(Net):
    def forward(self, x):
        return self.layer(x.mul_(2))

class PerThread(Net):
    local = threading.local()

    def forward(self, x):
        return self.layer(x) * getattr(self.local, "gain", 1)

class Checking(nn.Module):
    def forward(self, x):
        if x.dim() == 2 and bool(x.abs().max() > 1000):
            raise ValueError("too large")
        return x + 1

class Picking(nn.Module):
    def forward(self, x, index):
        return x.gather(1, index) + 1

class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.lent = (nn.Parameter(torch.randn(128, 128)) for _ in range(2))
        self.register_buffer("buffer", torch.randn(128, 128))
        self.array = torch.randn(128, 128).numpy()

    def forward(self, x):
        return x.repeat(1, 2) @ (self.shared + self.lent + self.buffer + torch.tensor(self.array))

def model_fn(model_dir):
    torch.manual_seed(int(open("seed").read()))
    model = {kind.__name__: kind().eval() for kind in (Net, *Net.__subclasses__(), Picking)}
    model["Checking"] = torch.jit.script(Checking().eval())
    wide = Wide().eval()
    model |= {"wide": wide, "alias": wide.lent.detach().numpy()}
    return model | {"Training": Net(), "Table": nn.Embedding(300, 64).eval()}

def transform_fn(model, body, content_type, accept):
    torch.manual_seed(0)
    scope = {**globals(), **model, "net": model["Net"], "x": torch.randn(3, 64), "own": globals()}
    with torch.no_grad():
        exec(json.loads(body), scope)
    return json.dumps(scope["y"].flatten().tolist())
"""
FILES = {"code/inference.py": HANDLER, "code/settings/live.py": "shift = 0", "seed": "0"}
USUAL = "y = net(x)"
LOOKUPS = ["y = Table(torch.tensor([[1, 63]]))", "y = Picking(x, torch.tensor([[1, 63]] * 3))"]
WIDE = "y = wide(x)"
REFUSED = {
    "Counting": "keeps state",
    "Averaging": "keeps state",
    "Noisy": "random numbers",
    "ByValue": "depends on a tensor's values",
    "InPlace": "changes its arguments",
    "PerThread": "_local",
    "Checking": "raises an error for some values",
    "Training": "training mode",
}
MANIFEST = "sagedock-optimized/manifest.json"


@pytest.fixture(scope="module")
def optimized(optimize):
    requests = [USUAL, WIDE, *LOOKUPS, *(f"y = {name}(x)" for name in REFUSED)]
    return optimize(FILES, requests, "--engine=onnxruntime")


def engine_calls(model):
    return model.metric("sagedock_module_calls_total", engine="onnxruntime") or 0


def ask(model, code):
    return model.invoke(json.dumps(code))


def warm_up(model, code=USUAL):
    """Past the calls that are compared with PyTorch's."""
    return [ask(model, code).json() for _ in range(5)][-1]


def assert_same(given, right):
    assert given == pytest.approx(right, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize(("name", "reason"), REFUSED.items())
def test_a_module_that_is_no_pure_function_is_refused(optimized, name, reason):
    module = optimized.modules[f"model[{name!r}]"]
    assert module["engine"] is None
    assert reason in module["reason"]


@pytest.mark.parametrize(
    "code",
    [
        "y = net(x.repeat(3, 1))",
        "y = net(2 * x[None])",
        "y = net(x.long())",
        "y = net(x, negate=True)",
        "y = net(x / 0)",
        "net.gain = 2.0; y = net(x)",
        "net.options['floor'] = 0.0; y = net(x)",
        "own['OFFSET'] = 1.0; y = net(x)",
        "settings.live.shift = 1; y = net(x)",
        "net.train(); y = net(x)",
        "net.dropout.train(); y = net(x)",
        "net.layer.weight.mul_(2); y = net(x)",
        "net.layer.weight.data.mul_(2); y = net(x)",
        "net.layer.bias = nn.Parameter(torch.ones(64)); y = net(x)",
        "net.layer = nn.Identity(); y = net(x)",
        "net.layer.forward = lambda x: x; y = net(x)",
        "nn.Linear.forward = lambda self, x: x; y = net(x)",
        "nn.functional.linear = lambda x, *_: x; y = net(x)",
        "type(net).forward.__defaults__ = (True,); y = net(x)",
        "net.layer.register_forward_hook(lambda _, __, y: y * 2); y = net(x)",
        "nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 2); y = net(x)",
        "with torch.enable_grad(): y, = torch.autograd.grad(net(x.requires_grad_()).sum(), x)",
        "with torch.autocast('cpu'): y = net(x).float()",
        "twin = copy.deepcopy(net); twin.gain = 3.0; y = twin(x)",
    ],
)
def test_a_call_unlike_the_samples_gets_pytorchs_answer(optimized, deploy, code):
    eager, fast = deploy(FILES), deploy(optimized.files)
    usual = warm_up(fast)
    assert_same(usual, ask(eager, USUAL).json())
    before = engine_calls(fast)
    assert before
    for _ in range(2):
        right = ask(eager, code).json()
        assert right != pytest.approx(usual, abs=1e-4)
        assert_same(ask(fast, code).json(), right)
    assert engine_calls(fast) == before


@pytest.mark.parametrize(
    "write",
    [
        "wide.shared.data[7] = 3",
        "wide.shared.detach().numpy()[77, 5] = 3",
        "wide.shared.data = wide.shared.data.T",
        "wide.shared.data = torch.ones(128, 128)",
        "alias[77, 5] = 3",
        "wide.buffer.data[77, 5] = 3",
        "wide.array[77, 5] = 3",
        "t = threading.Thread(target=alias[77].fill, args=[3]); t.start(); t.join()",
    ],
)
def test_the_answer_after_a_write_to_a_weight_is_fresh(optimized, deploy, write):
    fast = deploy(optimized.files)
    stale = warm_up(fast, WIDE)
    assert engine_calls(fast)
    given = ask(fast, f"{write}; {WIDE}").json()
    assert_same(given, ask(fast, "y = type(wide).forward(wide, x)").json())
    assert given != pytest.approx(stale, abs=1e-2)


def test_the_engine_returns_when_an_attribute_does(optimized, deploy):
    fast = deploy(optimized.files)
    usual, before = warm_up(fast), engine_calls(fast)
    ask(fast, "net.gain = 2.0; y = net(x); net.gain = 1.0").json()
    assert ask(fast, USUAL).json() == usual
    assert engine_calls(fast) == before + 1


@pytest.mark.parametrize("index", [-1, 300])
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_an_index_that_pytorch_refuses_is_refused(optimized, deploy, lookup, index):
    fast = deploy(optimized.files)
    warm_up(fast, lookup)
    assert engine_calls(fast)
    assert "out of" in ask(fast, lookup.replace("63", str(index))).error(500)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"seed": "1"}, "weights are not those"),
        ({"code/inference.py": HANDLER.replace("* self.gain", "* 2")}, "code has changed"),
        ({MANIFEST: '{"format": 3}'}, "has format 3"),
        ({MANIFEST: "{"}, "cannot be checked"),
        ({"sagedock-optimized/0.onnx": "damaged"}, "model['Net'] runs eager"),
    ],
)
def test_a_changed_artifact_runs_eager(optimized, deploy, endpoint, change, warning):
    eager, fast = deploy(FILES | change), deploy(optimized.files | change)
    assert warm_up(fast) == warm_up(eager)
    assert not engine_calls(fast)
    assert any(fast.name in line and warning in line for line in endpoint.log().splitlines())


def test_an_engine_that_is_wrong_on_this_machine_is_turned_off(optimized, deploy, endpoint):
    graph = optimized.files["sagedock-optimized/0.onnx"]
    wrong = graph.replace(b"\x00\x00\x10\xc1", bytes(4))  # the floor of -9 becomes 0
    assert wrong != graph
    eager, fast = deploy(FILES), deploy(optimized.files | {"sagedock-optimized/0.onnx": wrong})
    assert [ask(fast, USUAL).json() for _ in range(5)] == [ask(eager, USUAL).json()] * 5
    assert "onnxruntime differed from PyTorch" in endpoint.log()


def test_the_artifact_only_gains_graphs_without_weights(optimized):
    added = {name: content for name, content in optimized.files.items() if name not in FILES}
    assert {name.partition("/")[0] for name in added} == {"sagedock-optimized"}
    assert optimized.files["code/inference.py"].decode() == HANDLER.lstrip()
    assert sum(map(len, added.values())) < 128 * 128 * 4 * 2


@pytest.mark.parametrize(("setting", "is_used"), [("true", True), ("false", False)])
def test_a_single_model_uses_it_unless_told_not_to(optimized, single, setting, is_used):
    with single(optimized.files, SAGEDOCK_USE_OPTIMIZED=setting) as endpoint:
        warm_up(endpoint.ready())
        calls = endpoint.metric("sagedock_module_calls_total", model="model", engine="onnxruntime")
        assert bool(calls) == ("runs on onnxruntime, float32" in endpoint.log()) == is_used


def test_an_engine_gets_the_threads_of_a_worker_that_turns_out_alone(optimized, single):
    config = {
        "MAR-INF/MANIFEST.json": '{"model": {"configFile": "c.yaml"}}',
        "c.yaml": "minWorkers: 1",
    }
    with single(optimized.files | config, SAGEMAKER_MODEL_SERVER_WORKERS="") as endpoint:
        warm_up(endpoint.ready())
        assert endpoint.metric("sagedock_module_calls_total", model="model", engine="onnxruntime")
        [wanted] = ask(endpoint, "y = torch.tensor([torch.get_num_threads()])").json()
        running = os.listdir(f"/proc/{executors(endpoint.log())[-1]}/task")
        # Each of the engines has its own pool, besides the thread that reads its calls.
        assert len(running) > len(set(re.findall(r"(\S+) runs on", endpoint.log()))) * wanted


@pytest.mark.parametrize(("slowed", "is_used"), [("engine", False), ("PyTorch", True)])
def test_with_more_threads_than_its_engine_the_quicker_is_used(optimized, deploy, slowed, is_used):
    owner = "net.forward._function" if slowed == "engine" else "net.forward"
    name = "run" if slowed == "engine" else "__wrapped__"
    slow = f"lambda *a, own={owner}.{name}: __import__('time').sleep(0.3) or own(*a)"
    fast = deploy(optimized.files)
    ask(fast, f"{owner}.{name} = {slow}; torch.set_num_threads(2); y = x").json()
    warm_up(fast)
    assert bool(engine_calls(fast)) == is_used
