"""Where the code comes from, and how its entry point is run."""

import re
import shutil

import pytest

from sagedock.storage.packing import pack
from support.containers import CHECKOUT
from support.files import write_tree
from support.packages import wheel

CODE = {"main.py": "import helper; print(helper.WORD)", "helper.py": "WORD = 'fetched'"}
SETUP = """
    from setuptools import setup
    setup(name="mine", version="1.0", package_dir={"": "src"}, packages=["mine"])
"""


@pytest.fixture
def tarball(tmp_path):
    pack(write_tree(tmp_path / "source", CODE), tmp_path / "sourcedir.tar.gz")
    return tmp_path / "sourcedir.tar.gz"


def submitted(location):
    return {"sagemaker_program": "main.py", "sagemaker_submit_directory": str(location)}


def test_code_comes_from_a_folder_or_a_tarball(run, tarball):
    for location in (tarball, tarball.with_name("source")):
        assert run(None, submitted(location)).stdout() == "fetched\n"


def test_the_variables_can_name_the_code(run, tarball):
    env = {"SAGEMAKER_PROGRAM": "main.py", "SAGEMAKER_SUBMIT_DIRECTORY": tarball}
    assert run(None, {"sagemaker_program": "helper.py"}, env=env).stdout() == "fetched\n"


def test_code_comes_from_s3(run, tarball, bucket, s3_server):
    bucket.upload_file(str(tarball), "job/sourcedir.tar.gz")
    hyperparameters = submitted(f"s3://{bucket.name}/job/sourcedir.tar.gz")
    assert run(None, hyperparameters, env={"S3_ENDPOINT_URL": s3_server}).stdout() == "fetched\n"


def test_intermediate_output_goes_to_s3(run, bucket, s3_server):
    script = "import os; open(os.environ['SM_OUTPUT_INTERMEDIATE_DIR'] + '/a', 'w').write('1')"
    env = {"S3_ENDPOINT_URL": s3_server, "TRAINING_JOB_NAME": "job"}
    run(script, {"sagemaker_s3_output": f"s3://{bucket.name}/out/"}, env=env)
    stored = bucket.Object("out/job/output/intermediate/a").get()
    assert stored["Body"].read() == b"1"


def test_code_that_is_already_there_wins(run, tarball):
    assert run({"main.py": "print('mounted')"}, submitted(tarball)).stdout() == "mounted\n"


def test_a_refused_archive_leaves_no_code_for_the_next_run(run, tarball):
    host = run(None, submitted(tarball), env={"SAGEDOCK_MAX_UNPACKED_GB": 2e-8}, expect=1)
    assert "SAGEDOCK_MAX_UNPACKED_GB" in host.failure()
    assert not list((host.tree / "code").iterdir())


def test_an_entry_in_a_subfolder_sees_its_siblings_and_the_root(run):
    code = {"src/go.py": "import near, far; print('ok')", "src/near.py": "", "far.py": ""}
    assert run(code, {"sagemaker_program": "src/go.py"}).stdout() == "ok\n"


def test_the_only_script_needs_no_name(run):
    assert run({"fit.py": "print('ok')", "notes.txt": ""}).stdout() == "ok\n"


@pytest.mark.parametrize("hyperparameters", [{}, {"sagemaker_program": "absent.py"}])
def test_an_unclear_program_lists_the_scripts(run, hyperparameters):
    assert "one of: helper.py, main.py." in run(CODE, hyperparameters, expect=1).failure()


@pytest.fixture
def home(tmp_path):
    programs = {"classifier/train.py": "print('default')", "other/train.py": "print('other')"}
    write_tree(tmp_path / "home/entrypoints/pytorch", programs)
    for folder in ("contract", "training"):
        (tmp_path / "home" / folder).symlink_to(CHECKOUT / folder)
    return {"SAGEDOCK_HOME": tmp_path / "home"}


def test_with_no_code_a_bundled_program_runs(run, home):
    assert run(None, env=home).stdout() == "default\n"
    assert run(None, {"sagemaker_program": "other"}, env=home).stdout() == "other\n"
    unknown = run(None, {"sagemaker_program": "train.py"}, env=home, expect=1)
    assert "one of: classifier, other." in unknown.failure()


@pytest.mark.parametrize(
    "script",
    [
        b'printf "%s|" "$0" "$@"\n',
        b'#!/bin/bash\nwords=("$0" "$@")\nprintf "%s|" "${words[@]}"\n',
        b'\xef\xbb\xbf#!/usr/bin/env bash\r\nset -e\r\nprintf "%s|" "$0" "$@"\r\n',
    ],
    ids=["no shebang", "bash", "saved on Windows"],
)
def test_a_shell_script_gets_its_arguments_intact(run, script):
    host = run({"go.sh": script}, {"sagemaker_program": "go.sh", "text": "a b; $(id) 'c'"})
    assert host.stdout() == "./go.sh|--text|a b; $(id) 'c'|"


def test_a_binary_runs_though_it_lost_its_execute_bit(run):
    with open(shutil.which("echo"), "rb") as echo:
        host = run({"echo": echo.read()}, {"sagemaker_program": "echo", "epochs": 2})
    assert host.stdout() == "--epochs 2\n"


def test_a_shell_script_installs_its_own_requirements(run):
    host = run({"go.sh": "true", "requirements.txt": "no-such-package"})
    assert "must install requirements.txt" in host.stderr()


def test_a_module_runs_by_its_name(run):
    code = {"pkg/__init__.py": "WORD = 'ok'", "pkg/fit.py": "from . import WORD; print(WORD)"}
    assert run(code, {"sagemaker_program": "pkg.fit"}).stdout() == "ok\n"


def test_a_training_module_of_ones_own_is_called(run):
    code = {"launch.py": "def main(): print('called')", "train.py": "print('script')"}
    assert run(code, env={"SAGEMAKER_TRAINING_MODULE": "launch:main"}).stdout() == "called\n"
    aws = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_pytorch_container.training:main"}
    assert run(code, env=aws).stdout() == "script\n"


@pytest.mark.slow
@pytest.mark.parametrize("program", ["bin/run-me.py", "mine.fit"])
def test_a_package_and_its_wheels_install_with_no_network(run, program):
    script = "import mine, extra; print(__name__, extra.VERSION)"
    code = {
        "setup.py": SETUP,
        "requirements.txt": "extra==2.0",
        "src/mine/__init__.py": "",
        "src/mine/fit.py": script,
        "bin/run-me.py": script,
        **wheel("wheels", "extra", "2.0"),
    }
    assert run(code, {"sagemaker_program": program}).stdout() == "__main__ 2.0\n"


@pytest.mark.slow
def test_replacing_the_framework_is_reported(run):
    code = {
        "train.py": "import torch; print(torch.VERSION)",
        "requirements.txt": "torch==0.1",
        **wheel(".", "torch", "0.1"),
    }
    host = run(code)
    assert host.stdout() == "0.1\n"
    assert re.search(r"replace the image's torch 2\.\S+ with 0\.1\.", host.stderr())


@pytest.mark.slow
def test_the_requirement_that_failed_leads_the_reason(run):
    host = run({"train.py": "", "requirements.txt": "numpy\nno-such-package==9"}, expect=1)
    assert host.failure().startswith("Cannot install no-such-package==9")
    assert len(host.own_lines()) <= 10
