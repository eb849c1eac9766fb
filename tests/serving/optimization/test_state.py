"""A module is exported only if all that its code reads is understood."""

import subprocess

import pytest

pytestmark = pytest.mark.slow

# Each of these is added to a module's input. `self` has all the attributes below.
REFUSED = {
    "self.generator.normal()": "Generator",
    "self.legacy.rand()": "RandomState",
    "self.held['dice'][0].random()": "Random",
    "torch.rand(1, generator=self.torch_generator)": "Generator",
    "np.random.default_rng(int(time.time())).normal()": "time",
    "np.random.normal()": "random",
    "GENERATOR.normal()": "Generator",
    "helpers.GENERATOR.normal()": "Generator",
    "helpers.imported_late()": "count",
    "getattr(self, 'gene' + 'rator').normal()": "something else",
    "enclosed()": "Generator",
    "next(self.counter)": "count",
    "next(self.cycle)": "cycle",
    "sum(self.iterator)": "iterator",
    "helpers.count()": "keeps state",
    "self.cell.value": "something else",
    "(time.time() > 0)": "time",
    "(self.clock() > 0)": "time",
    "(datetime.now().year > 0)": "datetime",
    "float(os.environ.get('GAIN', 1))": "os",
    "cached()": "lru_cache",
    "len(sys.argv)": "sys",
    "float(open('gain').read())": "open",
    "float(self.path.read_text())": "pathlib",
    "float(np.loadtxt('gain'))": "something else",
    "globals()['GAIN']": "globals",
    "id(x)": "builtins.id",
    "next(self.tagged.counter)": "count",
}
ACCEPTED = (
    "helpers.halve(GAIN) * copy.deepcopy(self.options).scale"
    " * math.sqrt(np.prod([2, 2])) * Side.LEFT.sign()"
)
HANDLER = """
import copy, ctypes, dataclasses, enum, functools, itertools, json, logging, math, os, pathlib
import random, sys, time, typing
from datetime import datetime
import numpy as np
import torch
import helpers

GAIN, GENERATOR = 4.0, np.random.default_rng()
enclosed = (lambda generator: lambda: generator.normal())(np.random.default_rng())
cached = functools.cache(lambda: float(os.environ.get("GAIN", 1)))
log = logging.getLogger("mine")

@dataclasses.dataclass
class Options:
    scale: float = 3.0

class Side(enum.Enum):
    LEFT = -1

    def sign(self):
        return self.value

class Base(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.generator, self.legacy = np.random.default_rng(), np.random.RandomState()
        self.held, self.torch_generator = {"dice": [random.Random()]}, torch.Generator()
        self.counter, self.cycle, self.iterator = itertools.count(), itertools.cycle([1]), iter([])
        self.clock, self.cell = functools.partial(time.time), ctypes.c_float(1)
        self.path, self.options = pathlib.Path("gain"), Options()
        self.tagged, self.hint = torch.ones(1), typing.TypeVar("T")
        self.tagged.counter = itertools.count()

    def save(self):
        torch.save(self, os.environ["TARGET"])

def model_fn(model_dir):
    return [kind().eval() for kind in Base.__subclasses__()]

def transform_fn(model, body, content_type, accept):
    global GAIN
    number, GAIN = json.loads(body)
    return json.dumps(model[number](torch.ones(1, 1)).item())
""" + "".join(
    f"""
class Module{number}(Base):
    def forward(self, x):
        log.debug("called")
        return x + {term}
"""
    for number, term in enumerate([ACCEPTED, *REFUSED])
)
HELPERS = """
import os
import numpy as np

GENERATOR, calls = np.random.default_rng(), 0

def halve(value):
    return value / 2

def count():
    global calls
    calls += 1
    return calls

def imported_late():
    from late.counters import COUNTER
    return next(COUNTER)
"""
FILES = {
    "code/inference.py": HANDLER,
    "code/helpers.py": HELPERS,
    "code/late/counters.py": "import itertools; COUNTER = itertools.count()",
    "gain": "2",
}


@pytest.fixture(scope="module")
def optimized(optimize):
    return optimize(FILES, [[n, 4.0] for n in range(len(REFUSED) + 1)], "--engine=onnxruntime")


@pytest.mark.parametrize(("number", "term"), list(enumerate(REFUSED, 1)))
def test_state_that_is_not_understood_is_refused(optimized, number, term):
    module = optimized.modules[f"model[{number}]"]
    assert (module["engine"], module["measurements"]) == (None, [])
    assert REFUSED[term] in module["reason"]


def test_state_that_the_call_does_not_read_is_no_obstacle(optimized, deploy):
    fast = deploy(optimized.files)
    assert [fast.invoke([0, 4.0]).json() for _ in range(5)] == [-11] * 5
    assert fast.metric("sagedock_module_calls_total", engine="onnxruntime")
    assert fast.invoke([0, 8.0]).json() == -23


def test_an_installed_package_is_not_the_users_under_debians_python_either(runtime):
    files = ["/usr/lib/python3/dist-packages/a.py", "/env/site-packages/a.py", "/opt/ml/model/a.py"]
    code = f"from sagedock_serving.optimization.modules import *; print(*map(is_users, {files}))"
    output = subprocess.check_output([runtime.bin / "python", "-c", code], env=runtime.environment)
    assert output.split() == [b"False", b"False", b"True"]


def test_each_call_draws_anew(optimized, deploy):
    fast = deploy(optimized.files)
    assert len({fast.invoke([1, 4.0]).json() for _ in range(8)}) == 8
