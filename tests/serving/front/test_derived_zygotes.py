"""A vetted package is imported once for all the workers and models that follow the first.

The image has neither timm nor transformers, so small stand-ins take their names.
"""

import os
import signal

import psutil
import pytest

from support.endpoints import PUPPET, LocalEndpoint
from support.files import write_tree
from support.packages import wheel
from support.waiting import wait_until

pytestmark = pytest.mark.slow

NOTES_IMPORTER = "import os; importer = os.getpid(); setting = os.environ.get('SETTING')\n"
THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[999], daemon=1).start()"
PACKAGES = {
    **{f"{name}.py": NOTES_IMPORTER for name in ("timm/__init__", "timm/lazy", "other")},
    "timm/uses_helper.py": "import helper",
    "helper.py": "owner = 'installed'",
    "timm/threaded.py": NOTES_IMPORTER + THREAD,
    "timm/reading.py": NOTES_IMPORTER + "table = open(__file__)",
    "timm/unpacking.py": "import tempfile; folder = tempfile.TemporaryDirectory()",
    "timm/compiling.py": "import torch; double = torch.compile(lambda x: x * 2)",
    "timm/broken.py": "raise ValueError('no licence')",
    "transformers.py": "version = 1",
    "timm/optional.py": """
        from importlib.util import find_spec
        found = [name for name in ("installed", "beside", "vendored") if find_spec(name)]
    """,
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("image") / "site-packages", PACKAGES)


@pytest.fixture(scope="module")
def endpoint(runtime, packages, tmp_path_factory):
    env = {"SAGEMAKER_MULTI_MODEL": "true", "PYTHONPATH": packages, "PIP_NO_INDEX": 1}
    env |= {"CXX": "absent", "SAGEDOCK_PRELOAD": "extra"}
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("endpoint"), env) as shared:
        yield shared.ready()


@pytest.fixture
def second(deploy):
    """second(files) is a model that was loaded after another like it."""
    return lambda files: deploy(files) and deploy(files)


def importer(model, module="timm"):
    """The process that ran the module, or None if that was the worker itself."""
    ran, worker = model.evaluate(f"[sys.modules[{module!r}].importer, os.getpid()]").json()
    return None if ran == worker else ran


def test_models_share_an_import_until_the_last_has_gone(deploy, endpoint):
    first, second = (deploy(f"import timm{PUPPET}") for _ in "ab")
    third = deploy({"code/inference.py": f"import net{PUPPET}", "code/net.py": "import timm"})
    zygote = importer(second)
    assert zygote == importer(third) is not None
    second.evaluate("setattr(timm, 'setting', 'changed')").json()
    assert third.evaluate("net.timm.setting").json() is None
    for model in (first, second, third):
        assert psutil.pid_exists(zygote)
        endpoint.unload(model.name).json()
    assert not psutil.pid_exists(zygote)
    assert not list(endpoint.temp.glob("sagedock-serve-*/zygote-*"))


def test_what_model_fn_imports_is_shared_too(second):
    assert importer(second({"code/inference.py": PUPPET, "on_load.py": "import timm.lazy"}))


def test_a_package_that_is_not_vetted_is_not_shared(second):
    model = second(f"import timm, other{PUPPET}")
    assert importer(model)
    assert importer(model, "other") is None


@pytest.mark.parametrize("name", ["UNREAD", "HF_TOKEN"])
def test_a_variable_that_no_import_reads_costs_no_sharing(second, name):
    assert importer(second(f"import os; os.environ[{name!r}] = '1'; import torch, timm{PUPPET}"))


def test_a_model_that_starts_over_has_nothing_imported_for_it(deploy):
    deploy(f"import os; os.environ['PILLOW_BLOCKS_MAX'] = '7'; import timm{PUPPET}")
    assert importer(deploy(f"import timm{PUPPET}")) is None


def test_an_import_under_the_handlers_variable_is_left_to_each_worker(second, endpoint):
    model = second(f"import os; os.environ['SETTING'] = 'own'; import timm{PUPPET}")
    assert (importer(model), model.evaluate("timm.setting").json()) == (None, "own")
    assert f"{model.name!r} sets SETTING" not in endpoint.log()


def test_a_handler_that_installs_another_version_gets_it(deploy, second, packages):
    assert second(f"import transformers{PUPPET}").evaluate("transformers.version").json() == 1
    install = f"open({str(packages / 'transformers.py')!r}, 'w').write('version = 22')"
    model = deploy(f"{install}; import transformers{PUPPET}")
    assert model.evaluate("transformers.version").json() == 22


@pytest.mark.parametrize("name", ["beside", "vendored", "installed"])
def test_a_shared_package_finds_an_optional_one_that_a_model_brings(deploy, second, packages, name):
    script = f"import timm.optional{PUPPET}"
    assert importer(second(script))
    first, files = {
        "beside": ("pass", {"code/beside.py": ""}),
        "vendored": ("import sys; sys.path.append('vendor')", {"vendor/vendored.py": ""}),
        "installed": (f"open({str(packages / 'installed.py')!r}, 'w').close()", {}),
    }[name]
    model = deploy({"code/inference.py": f"{first}; {script}", **files})
    assert model.evaluate("timm.optional.found").json() == [name]


def test_another_copy_of_what_a_shared_package_imports_is_used(deploy, second):
    assert importer(second(f"import timm.uses_helper{PUPPET}"))
    script = f"import sys; sys.path.insert(0, 'vendor'); import timm.uses_helper{PUPPET}"
    model = deploy({"code/inference.py": script, "vendor/helper.py": "owner = 'vendor'"})
    assert model.evaluate("timm.uses_helper.helper.owner").json() == "vendor"


def test_a_variable_counts_when_a_framework_runs_the_code_that_sets_it(deploy, second):
    assert importer(second(f"import timm{PUPPET}"))
    hub = "import os; os.environ['SETTING'] = 'own'; import timm; net = dict"
    script = f"import torch; torch.hub.load('.', 'net', source='local'){PUPPET}"
    model = deploy({"code/inference.py": script, "hubconf.py": hub})
    assert model.evaluate("sys.modules['timm'].setting").json() == "own"


def test_a_models_own_module_wins_over_one_that_another_brought(deploy, second):
    assert importer(second(f"import timm.uses_helper{PUPPET}"))
    files = {"code/inference.py": f"import timm, helper{PUPPET}", "code/helper.py": "owner = 'me'"}
    model = deploy(files)
    assert model.evaluate("helper.owner").json() == "me"
    assert f"{model.name!r} replaces a loaded module" in model.endpoint.log()


@pytest.mark.parametrize(
    ("name", "words"), [("timm.threaded", "starts threads"), ("timm.reading", "reading.py open")]
)
def test_an_import_that_no_fork_could_share_is_left_to_each_worker(deploy, endpoint, name, words):
    assert [importer(deploy(f"import {name}{PUPPET}"), name) for _ in "abc"] == [None] * 3
    assert endpoint.log().count(words) == 1


def test_a_packages_temporary_folder_outlasts_one_model(second, endpoint):
    one, other = (second(f"import timm.unpacking{PUPPET}") for _ in "ab")
    endpoint.unload(one.name).json()
    assert other.evaluate("os.path.isdir(timm.unpacking.folder.name)").json()


def test_a_package_that_compiles_runs_without_a_compiler(second):
    model = second(f"import timm.compiling, torch{PUPPET}")
    assert model.evaluate("timm.compiling.double(torch.ones(1)).item()").json() == 2


def test_an_import_that_fails_is_reported_as_the_handlers(stage):
    assert "ValueError: no licence" in stage(f"import timm.broken{PUPPET}").load().error(500)


def test_a_zygote_that_died_is_replaced(second):
    model = second(f"import timm{PUPPET}")
    zygote = importer(model)
    os.kill(zygote, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(zygote), "its end")
    assert importer(second(f"import timm{PUPPET}")) not in (None, zygote)
    assert importer(model) == zygote


@pytest.mark.parametrize("name", ["extra", "torchvision"], ids=["named", "replacing a loaded one"])
def test_requirements_are_shared_by_the_models_that_have_the_same(deploy, name):
    def requiring(version):
        files = {"code/inference.py": f"import {name}{PUPPET}"}
        files |= {"code/requirements.txt": f"{name}=={version}"}
        return deploy(files | wheel("code/wheels", name, version, text=NOTES_IMPORTER))

    versions = ["900", "900", "900", "901"]
    _, one, same, other = models = list(map(requiring, versions))
    assert [model.evaluate(f"{name}.VERSION").json() for model in models] == versions
    assert importer(one, name) == importer(same, name) not in (None, importer(other, name))


def test_one_models_later_workers_and_reloads_share_it(single, packages):
    env = {"SAGEMAKER_MODEL_SERVER_WORKERS": 2, "SAGEDOCK_RELOAD": "true", "PYTHONPATH": packages}
    script = "import os; os.environ['TORCH_HOME'] = 'hub'; import torch, timm; "
    script += f"print('imported by', timm.importer, timm.setting){PUPPET}"

    def imports(count):
        wait_until(lambda: endpoint.log().count("imported by") == count, "the workers")
        return [line.split()[2:] for line in endpoint.log().splitlines() if "imported by" in line]

    with single(script, **env) as endpoint:
        endpoint.ready()
        imports(2)
        endpoint.request("POST", "/reload").json()
        [zygote] = {pid for pid, _ in imports(4)[1:]}
        edited = f"import os; os.environ['SETTING'] = 'edited'; {script}"
        (endpoint.base / "model/code/inference.py").write_text(edited)
        endpoint.request("POST", "/reload").json()
        assert [setting for _, setting in imports(6)[4:]] == ["edited"] * 2
    assert not psutil.pid_exists(int(zygote))
