"""POST /reload: new workers from the files as they now are, in the same server."""

import os
import subprocess
import zipfile

import pytest

from support.endpoints import PUPPET, LocalEndpoint
from support.files import write_tree
from support.packages import wheel
from support.waiting import wait_until

pytestmark = pytest.mark.slow
INSTALLING = "installing its requirements"
FACTS = "[__import__('sibling').VALUE, open('weights').read()]"


@pytest.fixture(scope="module")
def server(runtime, tmp_path_factory):
    """Its code is apart from its model, and its first load has failed."""
    base = tmp_path_factory.mktemp("reloading")
    write_tree(base, {"model/weights": "", "source/inference.py": "import first_mistake"})
    env = {
        "SAGEDOCK_RELOAD": "true",
        "SAGEMAKER_SUBMIT_DIRECTORY": base / "source",
        "SAGEMAKER_MODEL_SERVER_WORKERS": 1,
        "SAGEDOCK_DRAIN_TIMEOUT": 999,
        "HOME": base / "no-home",
        "PIP_NO_INDEX": 1,
    }
    with LocalEndpoint(runtime, base, env) as endpoint:
        wait_until(lambda: endpoint.ping() == 500, "the first load to fail", seconds=300)
        yield endpoint


def reload(endpoint, files=()):
    write_tree(endpoint.base, dict(files))
    return endpoint.request("POST", "/reload")


@pytest.fixture
def endpoint(server):
    for folder in ("model", "source"):
        subprocess.run(["find", server.base / folder, "-mindepth", "1", "-delete"], check=True)
    files = {"source/inference.py": PUPPET, "source/sibling.py": "VALUE = 1", "model/weights": "a"}
    reload(server, files).json()
    return server


def test_edits_and_weights_are_seen_even_behind_bytecode_that_looks_current(endpoint, runtime):
    sibling = endpoint.base / "source/sibling.py"
    subprocess.run([runtime.bin / "python", "-m", "py_compile", sibling], check=True)
    assert endpoint.evaluate(FACTS).json() == [1, "a"]
    before = sibling.stat()
    sibling.write_text(sibling.read_text().replace("1", "2"))
    os.utime(sibling, ns=(before.st_atime_ns, before.st_mtime_ns))
    reload(endpoint, {"model/weights": "b"}).json()
    assert endpoint.evaluate(FACTS).json() == [2, "b"]


def test_an_archive_is_unpacked_again(endpoint):
    for weights in "bc":
        with zipfile.ZipFile(endpoint.base / "model/model.mar", "w") as archive:
            archive.writestr("weights", weights)
        reload(endpoint).json()
        assert endpoint.evaluate(FACTS).json() == [1, weights]
    assert len(list(endpoint.temp.glob("sagedock-serve-*/model-*"))) == 1


def test_the_framework_the_home_and_the_requirements_are_kept(endpoint):
    installations = endpoint.log().count(INSTALLING)
    files = {"source/requirements.txt": "greeting", **wheel("source", "greeting", "1.0")}
    reload(endpoint, files).json()
    installed = "os.stat(__import__('greeting').__file__).st_ctime_ns"
    kept = f"[id(__import__('torch')), {installed}, os.listdir(pathlib.Path.home())]"
    endpoint.evaluate("(pathlib.Path.home() / 'download').touch()").json()
    before = endpoint.evaluate(kept).json()
    assert reload(endpoint, {"model/on_load.py": "1 / 0"}).status == 500
    reload(endpoint, {"model/on_load.py": ""}).json()
    assert endpoint.evaluate(kept).json() == before
    assert endpoint.log().count(INSTALLING) == installations + 1

    files = {"source/requirements.txt": "greeting==2.0", **wheel("source", "greeting", "2.0")}
    reload(endpoint, files).json()
    assert endpoint.evaluate("__import__('greeting').VERSION").json() == "2.0"


@pytest.mark.parametrize(
    ("mistake", "cause"), [("1 / 0", "ZeroDivisionError"), ("os._exit(3)", "exited with code 3")]
)
def test_a_failed_load_is_reported_until_it_is_mended(endpoint, mistake, cause):
    assert cause in reload(endpoint, {"model/on_load.py": mistake}).error(500)
    assert cause in endpoint.evaluate("1").error(500)
    assert cause in endpoint.request("GET", "/ping").error(500)
    reload(endpoint, {"model/on_load.py": ""}).json()
    assert (endpoint.ping(), endpoint.evaluate("1").json()) == (200, 1)


def test_the_server_outlives_a_model_that_cannot_load_again(endpoint):
    write_tree(endpoint.base, {"model/on_load.py": "1 / 0"})
    assert endpoint.evaluate("os._exit(1)").status == 500
    assert "could not load again" in endpoint.evaluate("1").error(500)
    reload(endpoint, {"model/on_load.py": ""}).json()
    assert endpoint.evaluate("1").json() == 1


def test_a_request_in_hand_gets_the_old_model_and_a_later_one_the_new(
    endpoint, background, tmp_path
):
    value = "__import__('sibling').VALUE"
    early = background(endpoint.evaluate, f"[{value}, wait('{tmp_path}/go')][0]")
    wait_until((tmp_path / "go.entered").exists, "the request to start")
    reloading = background(reload, endpoint, {"source/sibling.py": "VALUE = 2"})
    wait_until(lambda: endpoint.ping() == 503, "the reload to start")
    late = background(endpoint.evaluate, value)
    wait_until(lambda: endpoint.metric("sagedock_queued_requests", model="model"), "it to queue")
    (tmp_path / "go").touch()
    assert (early.result().json(), late.result().json()) == (1, 2)
    assert reloading.result().status == 200


def test_a_hung_request_that_nobody_awaits_does_not_hold_it_up(endpoint, tmp_path):
    caller = endpoint.connect()
    caller.request("POST", "/invocations", f"\"wait('{tmp_path}/never')\"")
    wait_until((tmp_path / "never.entered").exists, "the request to start")
    caller.close()
    reload(endpoint).json()
    assert endpoint.evaluate("1").json() == 1


def test_an_edit_during_a_load_is_not_missed(endpoint, background, tmp_path):
    slow = {"model/on_load.py": f"import sibling; wait('{tmp_path}/go')"}
    first = background(reload, endpoint, slow)
    wait_until((tmp_path / "go.entered").exists, "the load to start")
    write_tree(endpoint.base, {"source/sibling.py": "VALUE = 2"})
    second = endpoint.connect()
    second.request("POST", "/reload")
    assert endpoint.ping() == 503
    (tmp_path / "go").touch()
    assert (first.result().status, second.getresponse().status) == (200, 200)
    assert endpoint.evaluate(FACTS).json() == [2, "a"]
    second.close()


def test_a_request_that_outlasts_the_drain_is_refused(single, background, tmp_path):
    with single(PUPPET, SAGEDOCK_RELOAD="true", SAGEDOCK_DRAIN_TIMEOUT=0.1) as endpoint:
        hung = background(endpoint.ready().evaluate, f"wait('{tmp_path}/never')")
        wait_until((tmp_path / "never.entered").exists, "the request to start")
        reload(endpoint).json()
        assert "was reloaded" in hung.result().error(503)

        stopped = background(reload, endpoint, {"model/on_load.py": f"wait('{tmp_path}/load')"})
        wait_until((tmp_path / "load.entered").exists, "the load to start")
        assert endpoint.stop() == 0
        assert "stopping" in stopped.result().error(503)
