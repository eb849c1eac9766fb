"""With every default speed-up on, each worker answers as a plain interpreter does.

The installed packages are small stand-ins. `kit` is not vetted, and `timm` has a vetted name.
"""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.waiting import wait_until

pytestmark = pytest.mark.slow

PACKAGES = {
    "kit/__init__.py": """
        import os, pathlib, random
        file = pathlib.Path("kit.cfg")
        from_file = file.read_text() if file.exists() else "default"
        from_variable = os.environ.get("KIT", "default")
        mode, generator = "default", random.Random()
        def configure(value): globals()["mode"] = value
    """,
    "kit/part.py": "import kit; mode = kit.mode",
    "timm/__init__.py": "import os; size = os.getenv('SIZE', 'default'); origin = 'installed'",
    "timm/late.py": "import os; depth = os.environ.get('DEPTH', 'default')",
}
# Each is the handler's first lines, the rest of its model_fn, and what a request evaluates.
AWKWARD = {
    "a file in the working folder": ("import kit", "pass", "kit.from_file"),
    "a variable set through an alias": (
        "e = os.environ; e['KIT'] = 'mine'; import kit",
        "pass",
        "kit.from_variable",
    ),
    "a package configured before its part": (
        "import kit",
        "kit.configure('mine'); from kit import part",
        "kit.part.mode",
    ),
    "a generator of a package's own": (
        "import kit, numpy, torch",
        "pass",
        "(kit.generator.random(), torch.rand(1).item(), numpy.random.rand(), random.random())",
    ),
    "a seed set on import": (
        "import numpy, torch; torch.manual_seed(1); numpy.random.seed(2); random.seed(3)",
        "import timm",
        "(torch.rand(1).item(), numpy.random.rand(), random.random())",
    ),
    "a variable that a vetted package reads": (
        "getattr(os, 'environ').update(SIZE='mine'); import timm",
        "pass",
        "timm.size",
    ),
    "a variable set too late to matter": (
        "import timm; os.environ['SIZE'] = 'late'",
        "pass",
        "timm.size",
    ),
    "a variable set before a package's later part": (
        "import timm",
        "os.environ['DEPTH'] = 'mine'; importlib.import_module('timm.late')",
        "timm.late.depth",
    ),
    "a variable set during a request": (
        "",
        "pass",
        "os.environ.update(SIZE='mine') or __import__('timm').size",
    ),
    "a variable that a preloaded package reads": (
        "os.environ['PILLOW_BLOCKS_MAX'] = '7'",
        "pass",
        "__import__('PIL.Image').Image.core.get_blocks_max()",
    ),
    "a variable that the framework reads": (
        "os.environ['TORCH_COMPILE_JOB_ID'] = 'mine'; import torch.compiler.config as config",
        "pass",
        "config.job_id",
    ),
    "the same, after its import": (
        "import torch.compiler.config as config; os.environ['TORCH_COMPILE_JOB_ID'] = 'late'",
        "pass",
        "config.job_id",
    ),
    "another copy on the path": (
        "sys.path.insert(0, 'vendor'); import timm; del sys.path[0]",
        "pass",
        "timm.origin",
    ),
    "a class that was pickled as __main__'s": (
        "import pickle\nclass Settings: size = 3",
        "globals()['loaded'] = pickle.loads(b'c__main__\\nSettings\\n.')",
        "loaded.size",
    ),
}
FILES = {"kit.cfg": "mine", "vendor/timm.py": "origin = 'vendored'"}
HANDLER = """
import importlib, json, os, random, sys, time
{first}

def model_fn(model_dir):
    {load}

def answer():
    return json.dumps([{expression}, os.getpid()])

def transform_fn(model, body, content_type, accept):
    result = answer()
    # Keeps this worker busy until the other has a request too.
    open(f"{{body}}/{{os.getpid()}}", "w").close()
    while len(os.listdir(body)) < 2:
        time.sleep(0.01)
    return result
"""
PLAIN = "exec(open('code/inference.py').read()); model_fn('.'); print(answer())"


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    return {"PYTHONPATH": str(write_tree(tmp_path_factory.mktemp("site-packages"), PACKAGES))}


@pytest.fixture(scope="module")
def endpoint(runtime, variables, tmp_path_factory):
    """Its first model has left it with all the shared imports that the others could meet."""
    env = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_MODEL_SERVER_WORKERS": 2, **variables}
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("endpoint"), env) as shared:
        script = "import kit.part, timm.late\ndef model_fn(folder): return print"
        write_tree(shared.store / "first/model", {"code/inference.py": script})
        shared.ready().load("first").json()
        yield shared


@pytest.mark.parametrize("case", AWKWARD)
def test_both_workers_answer_as_a_plain_interpreter(deploy, runtime, variables, tmp_path, case):
    first, load, expression = AWKWARD[case]
    script = HANDLER.format(first=first, load=load, expression=expression)
    model = deploy({"code/inference.py": script, **FILES})
    wait_until(lambda: model.metric("sagedock_workers", state="ready") == 2, "both workers")
    with ThreadPoolExecutor() as threads:
        replies = threads.map(model.invoke, [str(tmp_path)] * 2)
        (one, one_pid), (other, other_pid) = (reply.json() for reply in replies)
    assert one_pid != other_pid
    if "generator" in case:
        assert all(a != b for a, b in zip(one, other, strict=True))
        return
    plain = subprocess.check_output(
        [runtime.bin / "python", "-B", "-c", PLAIN],
        cwd=model.folder,
        env=runtime.environment | variables,
    )
    assert one == other == json.loads(plain)[0]
