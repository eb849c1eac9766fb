"""What one run leaves for the next, through real runners and real pip."""

import os
import re
import shutil
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagedock.containers import ContainerOptions, Launch, Mount
from sagedock.containers.caches import with_caches
from sagedock.containers.volumes import Volume
from support.command import sagedock
from support.containers import docker
from support.files import write_tree
from support.packages import wheel

pytestmark = pytest.mark.slow

EXTRA = {"requirements.txt": "extra", **wheel(".", "extra", "1")}
SHOW = "import extra; print('SEEN', extra.VERSION, extra.__file__)"
INSTALL = """
import pathlib
from sagedock_contract.paths import Layout
from sagedock_contract.runtime import requirements
requirements.install(Layout.from_environment().code, installing=lambda: print("installing"))
"""


def train(folder, runner, *options):
    """Whether it installed, and what the script printed after SEEN."""
    done = sagedock("train", "src", f"--runner={runner}", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return "sagedock: installing" in done.stderr, done.stdout.partition("SEEN")[2].split()


def run(code, role, script, **options):
    """The exit code and the output of a Python script in that role's image."""
    base = code.with_name(uuid.uuid4().hex)
    settings = {"PIP_NO_INDEX": "1"}
    launch = Launch(["python", "-c", script], base, [Mount(code, "code")], settings)
    with ContainerOptions(**options).make_runner(role).start(launch) as instance:
        with instance.stdout, instance.stderr:
            output = instance.stdout.read() + instance.stderr.read()
        return instance.wait(), re.sub("sagedock: reusing.*\n", "", output.decode())


def test_jobs_at_the_same_time_and_later_share_one_installation(runner, tmp_path, run_cache):
    owner = os.getuid() or 4242
    (run_cache / "requirements").mkdir(parents=True)
    os.chown(run_cache / "requirements", owner, -1)
    write_tree(tmp_path / "src", {"train.py": SHOW, **EXTRA})
    with ThreadPoolExecutor() as pool:
        (_, first), (_, second) = pool.map(lambda _: train(tmp_path, runner), "12")
    entries = list((run_cache / "requirements").iterdir())
    assert len({(entry / "record.json").read_text() for entry in entries}) == 1
    assert {path.lstat().st_uid for path in run_cache.glob("requirements/**/*")} == {owner}
    assert list(entries[0].glob("env/lib/*/site-packages/extra/__pycache__/*.pyc"))

    assert train(tmp_path, runner) in [(False, first), (False, second)]
    installed, seen = train(tmp_path, runner, "--no-cache")
    assert installed
    assert not any(entry.name in seen[1] for entry in entries)
    assert "extra-1" in sagedock("cache").stdout


def test_what_a_script_installs_by_itself_reaches_no_later_run(runtime, tmp_path):
    upgrade = "import os; assert not os.system('pip install -q --no-index -f . extra==2')"
    files = EXTRA | wheel(".", "extra", "2") | {"requirements.txt": "extra==1"}
    write_tree(tmp_path / "src", files | {"train.py": f"{upgrade}\n{SHOW}"})
    assert train(tmp_path, "process")[1][0] == "2"
    write_tree(tmp_path / "src", {"train.py": SHOW})
    installed, (version, _) = train(tmp_path, "process")
    assert (installed, version) == (False, "1")


def test_nor_does_what_a_script_with_no_requirements_installs(runtime, tmp_path):
    script = """
        import importlib.util, os, sys
        before = importlib.util.find_spec("extra")
        assert sys.prefix != sys.base_prefix, "or a failure would spoil the prefix"
        assert not os.system("pip install -q --no-index -f . extra")
        importlib.invalidate_caches()
        import extra
        print("SEEN", before, extra.VERSION)
    """
    write_tree(tmp_path / "src", {"train.py": textwrap.dedent(script), **wheel(".", "extra", "1")})
    assert [train(tmp_path, "process")[1] for _ in range(2)] == [["None", "1"]] * 2


def test_what_a_script_edits_in_its_packages_reaches_no_later_run(runner, tmp_path):
    edit = "print('VERSION = 2', file=open(extra.__file__, 'a'))"
    write_tree(tmp_path / "src", {"train.py": f"{SHOW}\n{edit}", **EXTRA})
    assert [train(tmp_path, runner)[1][0] for _ in range(2)] == ["1", "1"]


def test_a_cache_that_cannot_be_made_costs_only_a_warning(runtime, tmp_path):
    write_tree(tmp_path / "src", {"train.py": SHOW, **EXTRA})
    blocked = {"SAGEDOCK_RUN_CACHE_DIR": str(tmp_path / "src/train.py/cache")}
    done = sagedock("train", "src", "--runner=process", cwd=tmp_path, environment=blocked)
    assert (done.returncode, "Cannot use the cache" in done.stderr) == (0, True)


def test_the_inference_image_uses_what_the_training_image_left(
    pytorch_inference_image, tmp_path, run_cache
):
    code = write_tree(tmp_path / "code", EXTRA)
    download = INSTALL + (
        "import torch\n"
        "for folder in (torch.hub.get_dir(), '~/.cache/huggingface/hub'):\n"
        "    path = pathlib.Path(folder, 'weights').expanduser()\n"
        "    if not path.exists(): print('downloading')\n"
        "    path.parent.mkdir(parents=True, exist_ok=True); path.touch()"
    )
    login = "\npathlib.Path('~/.cache/huggingface/token').expanduser().write_text('hf_1')"
    afresh = (0, "installing\ndownloading\ndownloading\n")
    assert run(code, "training", download + login) == afresh
    assert not list(run_cache.rglob("token"))
    assert run(code, "inference", download) == (0, "")
    assert run(code, "inference", download, network="none") == afresh


def test_what_training_compiled_does_not_hide_that_inference_cannot(
    pytorch_inference_image, tmp_path
):
    setup = "from setuptools import *; setup(name='lib', ext_modules=[Extension('x', ['x.c'])])"
    files = {"requirements.txt": "./lib", "lib/setup.py": setup, "lib/x.c": "int x;"}
    code = write_tree(tmp_path / "code", files)
    assert run(code, "training", INSTALL) == (0, "installing\n")
    assert run(code, "training", INSTALL) == (0, "")
    assert "Cannot install lib" in run(code, "inference", INSTALL)[1]


def test_nothing_of_the_users_is_hidden(pytorch_inference_image, tmp_path):
    def targets(image, *volumes):
        launch = Launch([], tmp_path, cached=True, volumes=volumes)
        with with_caches(launch, image, in_container=True) as given:
            return [volume.target.name for volume in given.volumes], list(given.environment)

    variable = ["SAGEDOCK_REQUIREMENTS_CACHE"]
    own = Volume.parse(f"{tmp_path}:/root/.cache")
    assert targets(pytorch_inference_image, own) == ([".cache", "requirements"], variable)
    extended, foreign = (f"test-{uuid.uuid4().hex}" for _ in range(2))
    try:
        docker("tag", pytorch_inference_image, extended)
        docker(
            "import", shutil.make_archive(tmp_path / "empty", "tar", tmp_path, os.curdir), foreign
        )
        assert targets(extended) == (["requirements"], variable)
        assert targets(foreign) == ([], [])
    finally:
        docker("rmi", extended, foreign, check=False)
