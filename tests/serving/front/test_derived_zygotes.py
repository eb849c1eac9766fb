"""A heavy import is made once for all the workers and models that need it."""

import os
import signal

import psutil
import pytest

from support import endpoints
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.packages import wheel
from support.waiting import wait_until

pytestmark = pytest.mark.slow

# Without `exec`, which could prepare for an import.
PUPPET = endpoints.PUPPET.replace("exec(", "__builtins__['exec'](")
NOTES_IMPORTER = "import os; importer = os.getpid(); setting = os.environ.get('SETTING')\n"
THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[999], daemon=1).start()"
PACKAGES = {
    **{f"{name}.py": NOTES_IMPORTER for name in ("heavy/__init__", "heavy/lazy", "other")},
    "heavy/uses_helper.py": "import helper",
    "helper.py": "owner = 'installed'",
    "threaded.py": NOTES_IMPORTER + THREAD,
    "reading.py": NOTES_IMPORTER + "table = open(__file__)",
    "unpacking.py": "import tempfile; folder = tempfile.TemporaryDirectory()",
    "compiling.py": "import torch; double = torch.compile(lambda x: x * 2)",
    "heavy/scaled.py": "import heavy; setting = heavy.setting",
    "broken.py": "raise ValueError('no licence')",
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("image") / "site-packages", PACKAGES)


@pytest.fixture(scope="module")
def endpoint(runtime, packages, tmp_path_factory):
    env = {"SAGEMAKER_MULTI_MODEL": "true", "PYTHONPATH": packages, "PIP_NO_INDEX": 1}
    env["CXX"] = "absent"
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("endpoint"), env) as shared:
        yield shared.ready()


def importer(model, module="heavy"):
    """The process that ran the module, or None if that was the worker itself."""
    ran, worker = model.evaluate(f"[sys.modules[{module!r}].importer, os.getpid()]").json()
    return None if ran == worker else ran


def test_models_share_an_import_until_the_last_has_gone(deploy, endpoint):
    first = deploy(f"import heavy{PUPPET}")
    second = deploy({"code/inference.py": f"import net{PUPPET}", "code/net.py": "import heavy"})
    zygote = importer(first)
    assert zygote == importer(second) is not None
    first.evaluate("setattr(heavy, 'setting', 'changed')").json()
    assert second.evaluate("net.heavy.setting").json() is None
    endpoint.unload(first.name).json()
    assert psutil.pid_exists(zygote)
    endpoint.unload(second.name).json()
    assert not psutil.pid_exists(zygote)
    assert not list(endpoint.temp.glob("sagedock-serve-*/zygote-*"))


def test_what_a_load_imports_later_is_shared_from_then_on(deploy):
    files = {"code/inference.py": f"import heavy{PUPPET}", "on_load.py": "import heavy.lazy"}
    first, second = deploy(files), deploy(files)
    assert importer(first, "heavy.lazy") is None
    assert importer(second, "heavy.lazy") == importer(first)


def test_a_model_sees_no_package_that_only_another_imports(deploy):
    deploy(f"import heavy, other{PUPPET}")
    assert not deploy(f"import heavy{PUPPET}").evaluate("'other' in sys.modules").json()


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['SETTING'] = 'own'",
        "os.environ.setdefault('SETTING', 'own')",
        "from os import environ; environ.update(SETTING='own')",
        "import configure",
        "os.environ[\n'SETTING'\n] = 'own'",
        "import sys; sys.path.append('more'); import apart",
        "import runpy; runpy.run_path('more/apart.py')",
    ],
)
def test_a_variable_that_is_set_before_an_import_reaches_it(deploy, line):
    deploy(f"import heavy{PUPPET}")
    setting = "import os; os.environ |= {'SETTING': 'own'}"
    files = dict.fromkeys(["code/configure.py", "more/apart.py"], setting)
    model = deploy(files | {"code/inference.py": f"import os; {line}; import heavy{PUPPET}"})
    assert model.evaluate("heavy.setting").json() == "own"


def test_a_models_own_module_wins_over_one_that_another_brought(deploy):
    assert importer(deploy(f"import heavy.uses_helper{PUPPET}"))
    files = {"code/inference.py": f"import heavy, helper{PUPPET}", "code/helper.py": "owner = 'me'"}
    model = deploy(files)
    assert model.evaluate("helper.owner").json() == "me"
    assert f"{model.name!r} replaces a loaded module" in model.endpoint.log()


@pytest.mark.parametrize(
    ("name", "words"), [("threaded", "'threaded' starts threads"), ("reading", "reading.py open")]
)
def test_an_import_that_no_fork_could_share_is_left_to_each_worker(deploy, endpoint, name, words):
    assert [importer(deploy(f"import {name}{PUPPET}"), name) for _ in "ab"] == [None, None]
    assert endpoint.log().count(words) == 1


@pytest.mark.parametrize(
    "function",
    ["heavy.setting = 5; import heavy.scaled", "print(sys.executable, '-m', 'pip', 'install')"],
)
def test_a_script_that_changes_a_package_imports_it_itself(deploy, function):
    assert importer(deploy(f"import heavy\ndef prepare(): {function}{PUPPET}")) is None


def test_what_only_training_imports_is_not_imported(deploy):
    script = f"import heavy\nif __name__ == '__main__': import train{PUPPET}"
    model = deploy({"code/inference.py": script, "code/train.py": "import other"})
    assert importer(model)
    assert not model.evaluate("'other' in sys.modules").json()


def test_a_packages_temporary_folder_outlasts_one_model(deploy, endpoint):
    first, second = (deploy(f"import unpacking{PUPPET}") for _ in "ab")
    endpoint.unload(first.name).json()
    assert second.evaluate("os.path.isdir(unpacking.folder.name)").json()


def test_a_package_that_compiles_runs_without_a_compiler(deploy):
    model = deploy(f"import compiling, torch{PUPPET}")
    assert model.evaluate("compiling.double(torch.ones(1)).item()").json() == 2


def test_an_import_that_fails_is_reported_as_the_handlers(stage):
    assert "ValueError: no licence" in stage(f"import broken{PUPPET}").load().error(500)


def test_a_zygote_that_died_is_replaced(deploy):
    first = deploy(f"import heavy{PUPPET}")
    zygote = importer(first)
    os.kill(zygote, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(zygote), "its end")
    assert importer(deploy(f"import heavy{PUPPET}")) not in (None, zygote)
    assert importer(first) == zygote


@pytest.mark.parametrize("name", ["extra", "tqdm"], ids=["new", "replacing a loaded module"])
def test_requirements_are_shared_by_the_models_that_have_the_same(deploy, name):
    def requiring(version):
        files = {"code/inference.py": f"import {name}{PUPPET}"}
        files |= {"code/requirements.txt": f"{name}=={version}"}
        return deploy(files | wheel("code/wheels", name, version, text=NOTES_IMPORTER))

    one, same, other = models = [requiring(version) for version in ("900", "900", "901")]
    assert [model.evaluate(f"{name}.VERSION").json() for model in models] == ["900", "900", "901"]
    assert importer(one, name) == importer(same, name) not in (None, importer(other, name))


def test_one_models_workers_and_reloads_share_it(single, packages):
    env = {"SAGEMAKER_MODEL_SERVER_WORKERS": 2, "SAGEDOCK_RELOAD": "true", "PYTHONPATH": packages}
    with single(f"import heavy; print('imported by', heavy.importer){PUPPET}", **env) as endpoint:
        endpoint.ready()
        wait_until(lambda: endpoint.log().count("imported by") == 2, "both workers")
        endpoint.request("POST", "/reload").json()
        wait_until(lambda: endpoint.log().count("imported by") == 4, "both again")
        [line] = {line for line in endpoint.log().splitlines() if "imported by" in line}
    assert not psutil.pid_exists(int(line.split()[-1]))
