"""Real pip, in the image's environment, with no index but one that a test serves."""

import functools
import http.server
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
from botocore.stub import Stubber

from sagedock_contract import aws
from sagedock_contract.cache_entries import CacheEntry
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import fingerprint
from sagedock_contract.runtime import requirements
from support.files import write_tree
from support.packages import wheel

INSTALL = """
import dataclasses, json, pathlib, sys
from sagedock_contract.runtime import requirements
from sagedock_contract.errors import UserError
try:
    overlay = requirements.install(pathlib.Path(sys.argv[1]), package=sys.argv[2] == "True")
except UserError as error:
    print(json.dumps({"error": str(error)}))
else:
    plain = lambda value: sorted(value) if isinstance(value, frozenset) else str(value)
    print(json.dumps(overlay and dataclasses.asdict(overlay), default=plain))
"""
SETUP = "from setuptools import setup; setup(name='lib', version='1', py_modules=['lib'])"


@pytest.fixture
def output_of(runtime, tmp_path):
    (tmp_path / "tmp").mkdir()
    inherited = {k: v for k, v in runtime.environment.items() if not k.startswith("PIP_")}
    variables = {"TMPDIR": str(tmp_path / "tmp"), "PIP_CONFIG_FILE": "/dev/null"}

    def run(*command, index=None, **more):
        source = {"PIP_INDEX_URL": index, "PIP_RETRIES": "1"} if index else {"PIP_NO_INDEX": "1"}
        environment = inherited | variables | source | more
        return subprocess.check_output(command, env=environment, text=True)

    return run


@pytest.fixture
def install(runtime, tmp_path, output_of):
    def run(files, name="my code", package=False, **settings):
        folder = write_tree(tmp_path / name, files)
        python = runtime.bin / "python"
        return json.loads(output_of(python, "-c", INSTALL, folder, str(package), **settings))

    return run


@pytest.fixture
def index(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("files", [{}, {"requirements.txt": "# nothing yet\n\n"}])
def test_nothing_asked_needs_no_overlay(tmp_path, files):
    assert requirements.install(write_tree(tmp_path, files)) is None


def test_the_overlay_sees_the_image_and_says_what_it_hides(install, output_of, runtime):
    files = {"requirements.txt": "extra\nTQDM==0.1", "random.py": "raise SystemExit"}
    files |= wheel("wheels", "extra", "1", requires=["torch"]) | wheel(".", "tqdm", "0.1")
    overlay = install(files)
    assert overlay["installed"] == {"extra": "1", "tqdm": "0.1"}
    assert list(overlay["replaced_distributions"]) == overlay["replaced_modules"] == ["tqdm"]
    show = "import numpy, tqdm; print(getattr(tqdm, 'VERSION', 'image'))"
    assert output_of(overlay["python"], "-c", show) == "0.1\n"
    assert output_of(runtime.bin / "python", "-c", show) == "image\n"
    assert "Name: extra" in output_of(f"{overlay['bin']}/pip", "show", "extra")


@pytest.mark.slow
def test_concurrent_callers_share_one_build_and_leave_the_code_alone(install, tmp_path):
    counter = tmp_path / "builds"
    setup = f"import sys; print(sys.argv[1], file=open({str(counter)!r}, 'a'))\n{SETUP}"
    files = {"requirements.txt": "./lib", "lib/setup.py": setup, "lib/lib.py": ""}
    with ThreadPoolExecutor() as pool:
        overlays = list(pool.map(lambda name: install(files, name), ["a 1", "b", "c"]))
    assert overlays[0]["installed"] == {"lib": "1"}
    assert overlays[0] == overlays[1] == overlays[2]
    assert counter.read_text().split().count("bdist_wheel") == 1
    assert fingerprint(tmp_path / "b") == fingerprint(write_tree(tmp_path / "pristine", files))

    changed = install(files | {"lib/lib.py": "NEW"}, "b")
    assert Path(changed["site_packages"], "lib.py").read_text() == "NEW"


@pytest.mark.slow
def test_what_the_image_lacks_comes_from_the_index(install, index, tmp_path):
    write_tree(tmp_path / "index", wheel("extra", "extra", "3"))
    assert install({"requirements.txt": "extra"}, index=index)["installed"] == {"extra": "3"}


@pytest.mark.slow
def test_an_index_with_no_build_tools_is_not_said_to_lack_what_it_has(install, index, tmp_path):
    write_tree(tmp_path / "index", wheel("extra", "extra", "3"))
    files = {"requirements.txt": "extra\n./lib", "lib/setup.py": SETUP, "lib/lib.py": ""}
    cause = install(files, index=index)["error"].splitlines()[0]
    assert "setuptools" in cause
    assert "extra" not in cause


@pytest.mark.slow
def test_the_images_opencv_meets_a_requirement_on_the_desktop_build(install):
    assert install({"requirements.txt": "opencv-python>=4"}) is None
    files = {"requirements.txt": "extra"} | wheel(".", "extra", "1", requires=["opencv-python"])
    assert install(files)["installed"] == {"extra": "1"}


@pytest.mark.rarely_changed
@pytest.mark.slow
def test_a_pinned_opencv_becomes_the_headless_build_of_that_version(install, output_of):
    desktop = wheel(".", "opencv-python", "0.4", module="cv2", text="raise ImportError('libGL')")
    files = {"requirements.txt": "opencv-python==0.4"} | desktop
    assert "Require opencv-python-headless." in install(files)["error"]
    overlay = install(files | wheel(".", "opencv-python-headless", "0.4", module="cv2"))
    assert output_of(overlay["python"], "-c", "import cv2; print(cv2.VERSION)") == "0.4\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "package", "start"),
    [
        ({"requirements.txt": "numpy\nabsent>=2\nscipy"}, False, "absent>=2: "),
        ({"requirements.txt": "numpy=1.0"}, False, "numpy=1.0: Invalid requirement"),
        (
            {"requirements.txt": "./lib", "lib/setup.py": "raise KeyError('oops')"},
            False,
            "lib: KeyError: 'oops'",
        ),
        ({"setup.py": "raise KeyError('oops')"}, True, "my code: KeyError: 'oops'"),
    ],
    ids=["absent", "misspelt", "broken project", "broken package"],
)
def test_a_failure_leads_with_the_requirement(install, files, package, start):
    assert install(files, package=package)["error"].startswith(f"Cannot install {start}")


@pytest.mark.slow
def test_an_unreachable_index_is_named_without_its_password(install):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        error = install({"requirements.txt": "absent"}, index=address)["error"]
    assert "index could not be reached" in error.splitlines()[0]
    assert "hunter2" not in error


def test_a_cache_that_others_can_write_is_refused(install, tmp_path):
    cache = tmp_path / f"tmp/sagedock-requirements-{os.getuid()}"
    cache.mkdir()
    cache.chmod(0o777)
    assert "another user can write" in install({"requirements.txt": "numpy"})["error"]


def test_a_codeartifact_repository_becomes_an_index(monkeypatch):
    client = boto3.client("codeartifact")
    monkeypatch.setattr(boto3, "client", lambda *_, **__: client)
    domain = {"domain": "team", "domainOwner": "123456789012"}
    with Stubber(client) as stub:
        stub.add_response("get_authorization_token", {"authorizationToken": "a/b"}, domain)
        stub.add_response(
            "get_repository_endpoint",
            {"repositoryEndpoint": "https://index.invalid/pypi/main/"},
            domain | {"repository": "main", "format": "pypi"},
        )
        arn = "arn:aws:codeartifact:eu-west-1:123456789012:repository/team/main"
        assert aws.codeartifact_index(arn) == "https://aws:a%2Fb@index.invalid/pypi/main/simple/"
    with pytest.raises(UserError, match="must look like"):
        aws.codeartifact_index("main")


def test_the_overlays_own_interpreter_finds_the_same_overlay(install, output_of, tmp_path):
    first = install({"requirements.txt": "tqdm==99.0", **wheel(".", "tqdm", "99.0")})
    again = output_of(first["python"], "-c", INSTALL, tmp_path / "my code", "False")
    assert json.loads(again) == first


def test_a_warm_pools_cache_is_used(tmp_path, runtime):
    cache = tmp_path / "pool"
    source = write_tree(tmp_path / "lib-1", {"setup.py": SETUP, "lib.py": ""})
    shutil.make_archive(tmp_path / "code/lib-1", "gztar", tmp_path, source.name)
    write_tree(tmp_path / "code", {"requirements.txt": "--find-links .\nlib==1"})
    variables = {"PIP_CACHE_DIR": str(cache), "TMPDIR": str(tmp_path), "PIP_NO_INDEX": "1"}
    command = [runtime.bin / "python", "-c", INSTALL, tmp_path / "code", "False"]
    subprocess.run(command, env=runtime.environment | variables, check=True)
    assert [path.name for path in cache.rglob("*.whl")] == ["lib-1-py3-none-any.whl"]


@pytest.mark.slow
def test_a_failure_is_told_once_and_briefly(install):
    files = {"requirements.txt": "numpy\nextra==99"}
    for version in range(1, 40):
        files |= wheel("wheels", "extra", str(version))
    [line] = install(files)["error"].splitlines()
    assert line.endswith("(from versions: ..., 37, 38, 39). Correct requirements.txt.")

    files["requirements.txt"] = "extra==1\nother"
    error = install(files | wheel("wheels", "other", "1", requires=["extra>1"]))["error"]
    assert error.count("conflicting dependencies") == 1
    assert "other 1 depends on extra>1" in error


@pytest.fixture
def lasting(tmp_path):
    (tmp_path / "lasting").mkdir()
    return tmp_path / "lasting"


@pytest.mark.slow
def test_a_lasting_environment_offers_its_programs_and_data_and_survives_edits(
    install, output_of, lasting, tmp_path
):
    extras = "entry_points={'console_scripts': ['hello=lib:main']}"
    files = {
        "requirements.txt": "-e ./lib",
        "lib/setup.py": f"{SETUP[:-1]}, scripts=['greet'], {extras})",
        "lib/lib.py": "def main():\n import mine; print(mine.VERSION)",
        "lib/greet": "#!/bin/sh\necho hi",
        "x": "data",
        "setup.py": SETUP.replace("lib", "mine")[:-1] + ", data_files=[('share', ['x'])])",
    }
    for version in "12":
        edited = files | {"mine.py": f"VERSION = {version}"}
        overlay = install(edited, package=True, SAGEDOCK_REQUIREMENTS_CACHE=lasting)
        assert set(overlay["installed"]) == {"lib", "mine"}
        assert output_of(f"{overlay['bin']}/hello") == f"{version}\n"
    assert len(list(lasting.iterdir())) == 3, "one for the requirements, and one for each edit"
    assert output_of(f"{overlay['bin']}/greet") == "hi\n"
    assert Path(overlay["bin"], "../share/x").read_text() == "data"
    again = [overlay["python"], "-c", INSTALL, tmp_path / "my code", "True"]
    assert json.loads(output_of(*again, SAGEDOCK_REQUIREMENTS_CACHE=lasting)) == overlay


@pytest.mark.slow
def test_what_steers_pip_gets_an_environment_of_its_own(install, lasting, tmp_path):
    files = {"requirements.txt": "extra<${BELOW}"}
    files |= wheel(".", "extra", "1") | wheel(".", "extra", "2")
    constraints = tmp_path / "constraints.txt"
    settings = {"SAGEDOCK_REQUIREMENTS_CACHE": lasting, "PIP_CONSTRAINT": constraints}
    for below, constraint, version in [("3", "", "2"), ("2", "", "1"), ("3", "extra==1", "1")]:
        constraints.write_text(constraint)
        assert install(files, BELOW=below, **settings)["installed"] == {"extra": version}


@pytest.fixture
def run(install, lasting, tmp_path):
    """Install as a new run does, which has a temporary folder of its own."""

    def run(files, **settings):
        own = {"TMPDIR": tempfile.mkdtemp(dir=tmp_path), "SAGEDOCK_REQUIREMENTS_CACHE": lasting}
        return install(files, **own, **settings)

    return run


def holding(folder, secret):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if secret in path.read_bytes()]


@pytest.mark.slow
def test_the_cache_holds_no_credential(run, index, lasting, tmp_path):
    address = index.replace("://", "://me:hunter2@")
    served = wheel("extra", "extra", "1") | wheel("hunter2", "direct", "1") | wheel(".", "dep", "1")
    needs = f"dep @ {address}/dep-1-py3-none-any.whl?token=hunter2"
    write_tree(tmp_path / "index", served | wheel("needy", "needy", "1", requires=[needs]))
    files = {
        "requirements.txt": f"--extra-index-url {address}\nextra==1\n-r more.txt",
        "more.txt": f"direct @ {address}/${{TOKEN}}/direct-1-py3-none-any.whl?a=hunter2\nneedy",
    }
    overlay = run(files, index=address, TOKEN="hunter2")
    assert set(overlay["installed"]) == {"extra", "direct", "needy", "dep"}
    assert holding(lasting, b"VERSION")
    assert holding(lasting, b"hunter2") == []
    [record] = lasting.glob("*/record.json")
    assert json.loads(record.read_text())["unpinned"] == ["dep 1", "direct 1", "needy 1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "secret", "cached"),
    [
        ("./lib", {"lib/.env": "KEY=hunter2"}, True),
        ("-e ./lib", {"lib/.git/config": "url = https://hunter2@git.invalid/lib"}, False),
    ],
)
def test_nor_does_a_copy_of_a_project(run, output_of, lasting, line, secret, cached):
    overlay = run({"requirements.txt": line, "lib/setup.py": SETUP, "lib/lib.py": "N = 1"} | secret)
    assert output_of(overlay["python"], "-c", "import lib; print(lib.N)") == "1\n"
    assert (bool(os.listdir(lasting)), holding(lasting, b"hunter2")) == (cached, [])


@pytest.mark.slow
def test_a_copy_for_a_second_run_has_its_own_editable_project(run, output_of, lasting):
    files = {"requirements.txt": "-e ./lib", "lib/setup.py": SETUP, "lib/lib.py": "N = 1"}
    show = "import lib; print(lib.__file__, end='')"
    first = Path(output_of(run(files)["python"], "-c", show))
    held = CacheEntry(*lasting.iterdir()).hold()
    second = run(files)
    os.close(held)
    first.write_text("N = 2")
    assert output_of(second["python"], "-c", "import lib; print(lib.N)") == "1\n"


@pytest.mark.slow
def test_a_git_branch_is_looked_up_at_each_run_that_can_reach_it(run, output_of, tmp_path, capfd):
    def commit(number):
        write_tree(tmp_path / "repo", {"setup.py": SETUP, "lib.py": f"N = {number}"})
        git = "git -c user.name=a -c user.email=a@b.invalid"
        script = f"git init -qb main; git add .; {git} commit -qm {number}"
        subprocess.run(script, shell=True, cwd=tmp_path / "repo", check=True)

    def seen():
        overlay = run({"requirements.txt": f"lib @ git+file://{tmp_path}/repo@main"})
        return int(output_of(overlay["python"], "-c", "import lib; print(lib.N)"))

    commit(1)
    assert (seen(), seen()) == (1, 1)
    assert capfd.readouterr().err.count("reusing") == 1
    commit(2)
    assert seen() == 2
    shutil.rmtree(tmp_path / "repo")
    assert seen() == 2
    assert "cannot be reached" in capfd.readouterr().err
