"""Load, list, describe, invoke and unload."""

import psutil
import pytest

from support.endpoints import PUPPET
from support.packages import wheel
from support.waiting import wait_until


def requiring(name, version):
    files = {"code/inference.py": PUPPET, "code/requirements.txt": f"{name}=={version}"}
    return files | wheel("code", name, version)


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [("PUT", "/ping", "GET, POST, HEAD"), ("DELETE", "/models", "GET, POST")],
)
def test_a_wrong_method_is_told_the_right_ones(endpoint, method, path, allowed):
    reply = endpoint.request(method, path)
    assert (reply.status, reply.headers["Allow"]) == (405, allowed)


def test_a_models_life(stage, endpoint):
    model = stage(PUPPET)
    route = f"/models/{model.name}"
    assert "POST /models" in model.evaluate("1").error(404)
    assert model.load().status == 200
    assert "already loaded" in model.load().error(409)
    assert model.evaluate("1 + 1").json() == 2
    description = {"modelName": model.name, "modelUrl": str(model.folder)}
    assert endpoint.request("GET", route).json() == description
    assert endpoint.request("GET", "/models").json() == {"models": [description]}
    assert endpoint.unload(model.name).status == 200
    gone = [endpoint.request("GET", route), endpoint.unload(model.name), model.evaluate("1")]
    assert [reply.status for reply in gone] == [404, 404, 404]
    assert model.load().status == 200


def test_names_are_opaque_and_stay_text_in_the_log(stage, endpoint):
    model = stage(PUPPET)
    model.name = "../a b/é?%2F\nFORGED/invoke"
    endpoint.load(model.name, model.folder).json()
    assert model.evaluate("1").json() == 1
    assert endpoint.unload(model.name).status == 200
    assert "\nFORGED" not in endpoint.log()


def test_paging_skips_nothing_when_a_model_leaves_between_pages(deploy, endpoint):
    names = sorted(deploy(PUPPET).name for _ in range(5))
    listed, token = [], ""
    for _ in range(3):
        page = endpoint.request("GET", f"/models?limit=2&next_page_token={token}").json()
        listed += [model["modelName"] for model in page["models"]]
        token = page.get("nextPageToken")
        endpoint.unload(listed[-1])
    assert (listed, token) == (names, None)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("POST", "/models", "{", 400, '"model_name" and "url"'),
        ("POST", "/models", '{"model_name": "a"}', 400, "`url`"),
        ("POST", "/models", '{"model_name": "", "url": "/"}', 400, "model_name"),
        ("POST", "/models", '{"x": ' + "[" * 60_000, 400, "names no model"),
        ("POST", "/models", '{"model_name": "a", "url": "s3://b/k"}', 400, "starts with /"),
        ("POST", "/models", '{"model_name": "a", "url": "/no/model"}', 404, "nothing at"),
        ("GET", "/models?limit=0", None, 400, "from 1 to 100"),
        ("GET", "/models?next_page_token=zz", None, 400, "nextPageToken"),
        ("PUT", "/models", None, 405, "GET or POST"),
        ("POST", "/invocations", "1", 404, "/models/NAME/invoke"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_orders(endpoint, method, path, body, status, message):
    assert message in endpoint.request(method, path, body).error(status)


def test_each_model_has_its_own_modules_and_random_numbers(deploy):
    models = [deploy({"code/inference.py": PUPPET, "code/util.py": f"N = {n}"}) for n in (1, 2)]
    assert [model.evaluate("__import__('util').N").json() for model in models] == [1, 2]
    for draw in ("__import__('torch').rand(1).item()", "__import__('numpy').random.rand()"):
        assert len({model.evaluate(draw).json() for model in models}) == 2


@pytest.mark.slow
def test_each_model_has_its_own_requirements(deploy):
    version = "__import__('greeting').VERSION"
    models = [deploy(requiring("greeting", number)) for number in ("1.0", "2.0")]
    assert [model.evaluate(version).json() for model in models] == ["1.0", "2.0"]
    assert "No module named" in deploy(PUPPET).evaluate(version).error(500)


@pytest.mark.slow
def test_a_requirement_replaces_even_what_the_zygote_has_imported(deploy, endpoint):
    version = "getattr(__import__('tqdm'), 'VERSION', None)"
    plain = deploy(PUPPET)
    assert plain.evaluate("'tqdm' in sys.modules").json(), "torch no longer imports tqdm"
    replaced = deploy(requiring("tqdm", "99.0"))
    assert replaced.evaluate(version).json() == "99.0"
    assert plain.evaluate(version).json() is None
    installed = endpoint.temp.glob("sagedock-requirements-*/*/env/lib/*/site-packages/tqdm-99*")
    assert len(list(installed)) == 1
    score = "open('/proc/self/oom_score_adj').read()"
    assert replaced.evaluate(score).json() == plain.evaluate(score).json()


@pytest.mark.slow
def test_the_manifests_requirements_file_is_installed(deploy):
    manifest = '{"model": {"requirementsFile": "deps/needs.txt"}}'
    files = {"MAR-INF/MANIFEST.json": manifest, "needs.txt": "greeting==3.0"}
    model = deploy({"inference.py": PUPPET, **files, **wheel(".", "greeting", "3.0")})
    assert model.evaluate("__import__('greeting').VERSION").json() == "3.0"


@pytest.mark.slow
def test_a_requirement_that_fails_is_named(stage):
    model = stage({"code/inference.py": PUPPET, "code/requirements.txt": "greeting==4.0"})
    assert "greeting==4.0" in model.load().error(500)


def test_unload_answers_what_is_in_hand_then_ends_every_process(deploy, background, tmp_path):
    model = deploy(PUPPET)
    pids = model.evaluate("[os.getpid(), subprocess.Popen(['sleep', '999']).pid]").json()
    running = background(model.evaluate, f"wait('{tmp_path}/go')")
    wait_until((tmp_path / "go.entered").exists, "the request to start")
    unloading = background(model.endpoint.unload, model.name)
    wait_until(lambda: model.endpoint.request("GET", f"/models/{model.name}").status == 404, "404")
    (tmp_path / "go").touch()
    assert unloading.result().status == 200
    assert [psutil.pid_exists(pid) for pid in pids] == [False, False]
    assert running.result().status == 200


def test_two_loads_of_one_name_load_it_once(stage, deploy, background, tmp_path):
    model = stage({"code/inference.py": PUPPET, "on_load.py": f"wait('{tmp_path}/go')"})
    loads = [background(model.load) for _ in range(2)]
    wait_until((tmp_path / "go.entered").exists, "the load to start")
    assert deploy(PUPPET).evaluate("1").json() == 1, "a slow load must hold up no other"
    (tmp_path / "go").touch()
    assert sorted(load.result().status for load in loads) == [200, 409]
    assert len((tmp_path / "go.entered").read_text().split()) == 1


@pytest.mark.parametrize(
    ("on_load", "status", "message"),
    [
        ("raise MemoryError", 507, "MemoryError"),
        ("import torch; torch.empty(2**60, dtype=torch.uint8)", 507, "allocate"),
        ("open('/dev/full', 'wb', 0).write(b'x')", 507, "No space left"),
        ("os._exit(3)", 500, "exited with code 3"),
        ("raise ValueError('bad weights')", 500, "ValueError: bad weights"),
    ],
)
def test_a_failed_load_can_be_tried_again(stage, on_load, status, message):
    model = stage({"code/inference.py": PUPPET, "on_load.py": on_load})
    assert message in model.load().error(status)
    assert model.evaluate("1").status == 404
    (model.folder / "on_load.py").unlink()
    assert model.load().status == 200


def test_a_worker_is_the_kernels_first_choice_only_while_it_loads(deploy, endpoint):
    score = "int(open('/proc/self/oom_score_adj').read())"
    model = deploy({"code/inference.py": PUPPET, "on_load.py": f"loading = {score}"})
    with open(f"/proc/{endpoint.process.pid}/oom_score_adj") as usual:
        assert model.evaluate(f"[loading, {score}]").json() == [1000, int(usual.read())]
