"""A store of archives behind our own `serve`: loading on first use, and eviction."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from sagedock import Endpoint
from sagedock.containers import client, quotas
from sagedock.platform.endpoints import multi_model
from support.endpoints import PUPPET
from support.files import write_tree
from support.hosting import runtime_client, saying, write_archive
from support.waiting import wait_until

MAX_MODELS = 3


@pytest.fixture(scope="module")
def shared(runtime, tmp_path_factory):
    root = tmp_path_factory.mktemp("store")
    with Endpoint(root, runner="process", max_models=MAX_MODELS) as endpoint:
        yield SimpleNamespace(root=root, endpoint=endpoint, aws=runtime_client(endpoint.url))


class Shelf:
    """A test's own subfolder of the store, whose archives all come after the endpoint's start."""

    def __init__(self, shared, name, capsys):
        self._handle, self._capsys = shared.endpoint._handle, capsys
        self.name, self.folder, self.aws = name, shared.root / name, shared.aws

    def add(self, model, on_load=""):
        files = {"code/inference.py": PUPPET, "on_load.py": f"NAME = {model!r}\n{on_load}"}
        write_archive(self.folder / f"{model}.tar.gz", files)

    def ask(self, model, expression="NAME"):
        reply = self.aws.invoke_endpoint(
            EndpointName="any",
            TargetModel=f"{self.name}/{model}.tar.gz",
            ContentType="application/json",
            Body=json.dumps(expression),
        )
        return json.load(reply["Body"])

    def log(self):
        """What has been printed since the last call."""
        self._handle.flush()
        return self._capsys.readouterr().err

    def evicted(self):
        return re.findall(rf"{self.name}/(\w+)\.tar\.gz: evicted", self.log())


@pytest.fixture
def shelf(shared, tmp_path, capsys):
    return Shelf(shared, tmp_path.name, capsys)


def test_a_model_is_fetched_and_loaded_once_however_many_ask(shelf, tmp_path):
    shelf.add("a", f"wait('{tmp_path}/gate')")
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(shelf.ask, ["a"] * 12)
        wait_until((tmp_path / "gate.entered").exists, "the load")
        (tmp_path / "gate").touch()
        assert list(answers) == ["a"] * 12
    assert shelf.ask("./a") == "a"
    assert len((tmp_path / "gate.entered").read_text().split()) == 1
    log = shelf.log()
    assert log.count("a.tar.gz: fetching") == log.count("a.tar.gz: loaded in") == 1
    assert re.search(r"a\.tar\.gz: miss, 200 in [\d.]+ ms", log)
    assert re.search(r"a\.tar\.gz: hit, 200 in [\d.]+ ms", log)


def test_the_least_recently_used_model_is_evicted_and_returns_from_disk(shelf):
    for name in "abcd":
        shelf.add(name)
    assert [shelf.ask(name) for name in "abcad"] == list("abcad")
    (shelf.folder / "b.tar.gz").unlink()
    assert shelf.ask("b") == "b"
    assert shelf.evicted() == ["b", "c"]


def test_evicted_files_are_removed_when_the_disk_is_short(shelf, monkeypatch):
    monkeypatch.setattr(multi_model, "SPARE_DISK_BYTES", 2**62)
    for name in "abcde":
        shelf.add(name)
    assert [shelf.ask(name) for name in "abcdea"] == list("abcdea")
    assert shelf.log().count("a.tar.gz: fetching") == 2


def test_a_busy_model_is_not_evicted(shelf, tmp_path):
    for name in "abcd":
        shelf.add(name)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(shelf.ask, "a", f"wait('{tmp_path}/gate') or NAME")
        wait_until((tmp_path / "gate.entered").exists, "the slow request")
        assert [shelf.ask(name) for name in "bcd"] == list("bcd")
        (tmp_path / "gate").touch()
        assert slow.result() == "a"
    assert shelf.evicted() == ["b"]


def test_many_callers_across_more_models_than_fit_all_get_their_own(shelf):
    names = [f"m{number}" for number in range(8)]
    for name in names:
        shelf.add(name)
    calls = random.Random(0).choices(names, k=60)
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(shelf.ask, calls)) == calls
    counts = re.findall(r"\((\d+) in memory\)", shelf.log())
    assert max(map(int, counts)) == MAX_MODELS


def test_a_slow_load_is_not_ready_but_goes_on_and_delays_no_other(shelf, tmp_path, monkeypatch):
    shelf.add("slow", f"wait('{tmp_path}/gate')")
    shelf.add("quick")
    with monkeypatch.context() as patch:
        patch.setattr(quotas, "MODEL_READY_SECONDS", 0.05)
        with pytest.raises(shelf.aws.exceptions.ModelNotReadyException) as caught:
            shelf.ask("slow")
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 429
    wait_until((tmp_path / "gate.entered").exists, "the load")
    assert shelf.ask("quick") == "quick"
    (tmp_path / "gate").touch()
    assert shelf.ask("slow") == "slow"
    assert len((tmp_path / "gate.entered").read_text().split()) == 1


def test_a_model_that_cannot_load_is_a_model_error_until_it_is_mended(shelf):
    shelf.add("a", "raise ValueError('bad weights')")
    with pytest.raises(shelf.aws.exceptions.ModelError, match="bad weights"):
        shelf.ask("a")
    shelf.add("a")
    assert shelf.ask("a") == "a"


def test_an_overwritten_archive_is_not_fetched_again(shelf):
    shelf.add("a")
    assert shelf.ask("a") == "a"
    shelf.add("a", "NAME = 'new'")
    assert shelf.ask("a") == "a"


def test_a_model_that_the_container_lost_is_loaded_again(shelf, shared):
    shelf.add("a")
    name = shelf.ask("a", "os.getcwd()").split("/")[-2]
    # The container answers only to its endpoint, whose address for it holds the key.
    [variant] = shared.endpoint._handle._router._endpoint.variants.values()
    url = variant.deployments[None].connection.server.url
    assert client.request("DELETE", f"{url}/models/{name}").status == 200
    assert shelf.ask("a") == "a"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent.tar.gz", "holds no model"),
        ("{shelf}/../../{outside}/m.tar.gz", "not a plain path inside the store"),
        ("{absolute}/m.tar.gz", "holds no model"),
        ("{shelf}", "holds no model"),
        ("x" * 1000 + ".tar.gz", "holds no model"),
        ("{shelf}/job/output.tar.gz", "a job's output"),
        ("{shelf}/cut.tar.gz", "cut.tar.gz is not a whole tar or zip archive"),
    ],
    ids=["absent", "parent", "absolute", "folder", "long", "output", "damaged"],
)
def test_a_target_that_is_no_model_of_the_store_is_refused(shelf, tmp_path, target, message):
    write_archive(tmp_path / "m.tar.gz", saying("outside"))
    write_archive(shelf.folder / "job/output.tar.gz", saying("output"))
    write_tree(shelf.folder, {"job/job.json": "{}", "cut.tar.gz": b"\x1f\x8b"})
    target = target.format(shelf=shelf.name, outside=tmp_path.name, absolute=tmp_path)
    with pytest.raises(shelf.aws.exceptions.ValidationError, match=message):
        shelf.aws.invoke_endpoint(EndpointName="any", TargetModel=target, Body="1")


@pytest.mark.parametrize(
    "operation",
    ["invoke_endpoint", "invoke_endpoint_with_response_stream", "invoke_endpoint_async"],
)
def test_a_call_that_names_no_model_is_refused(shared, operation):
    with pytest.raises(shared.aws.exceptions.ValidationError, match="serves a store"):
        getattr(shared.aws, operation)(EndpointName="any", Body="1")


def test_an_error_names_the_model_as_its_caller_did(shared, shelf):
    name = f"{shelf.name}/a.tar.gz"
    shelf.add("a", "raise ValueError(os.getcwd())")
    with pytest.raises(shelf.aws.exceptions.ModelError, match=f"models/{name}/model"):
        shelf.ask("a")
    assert f"models/{name}/model" in re.search("not loaded: .*", shelf.log())[0]
    shelf.add("a")
    crash = "open(os.getcwd() + '/absent')"
    with pytest.raises(shelf.aws.exceptions.ModelError, match=f"models/{name}/model"):
        shelf.ask("a", crash)
    reply = shared.endpoint.invoke(json.dumps(crash), model=name)
    assert f"models/{name}/model" in str(reply.json())


def test_the_endpoint_lists_its_models(shared, shelf, tmp_path):
    def listing():
        return client.request("GET", f"{shared.endpoint.url}/models").json()

    name = f"{shelf.name}/a.tar.gz"
    shelf.add("a", f"wait('{tmp_path}/gate')")
    with ThreadPoolExecutor() as pool:
        pool.submit(shelf.ask, "a")
        wait_until((tmp_path / "gate.entered").exists, "the load")
        during = listing()
        (tmp_path / "gate").touch()
    assert (during["loading"], {"modelName": name} in during["models"]) == ([name], False)
    assert (listing()["loading"], {"modelName": name} in listing()["models"]) == ([], True)


def test_the_python_api_names_a_model(shared, shelf):
    write_archive(shelf.folder / "with space.tar.gz", saying("hello"))
    reply = shared.endpoint.invoke("1", model=f"{shelf.name}/with space.tar.gz")
    assert (reply.status, reply.content_type, reply.body) == (200, "text/plain", b"hello")


# Last, since the endpoint loads one model at a time once memory has run short.
def test_a_507_evicts_and_retries_until_nothing_is_left_to_evict(shelf):
    shelf.add("a")
    shelf.add("b")
    pid_of_a = shelf.ask("a", "os.getpid()")
    shelf.ask("b")
    shelf.add("large", f"if os.path.exists('/proc/{pid_of_a}'): raise MemoryError")
    assert shelf.ask("large") == "large"
    assert shelf.evicted() == ["a"]

    shelf.add("huge", "raise MemoryError")
    with pytest.raises(ClientError) as caught:
        shelf.ask("huge")
    assert caught.value.response["OriginalStatusCode"] == 507
    assert shelf.evicted() == ["b", "large"]
    assert shelf.ask("a") == "a"


@pytest.mark.slow
def test_reload_fetches_an_archive_that_has_changed(runtime, tmp_path):
    write_archive(tmp_path / "a.tar.gz", saying("old"))
    with Endpoint(tmp_path, runner="process", reload=True) as endpoint:
        assert endpoint.invoke("1", model="a.tar.gz").body == b"old"
        write_archive(tmp_path / "a.tar.gz", saying("new"))
        assert endpoint.invoke("1", model="a.tar.gz").body == b"new"


def test_thirty_models_share_memory_that_holds_about_five(
    pytorch_inference_image, tmp_path, capsys, monkeypatch
):
    # On a busy machine, the queue of loads alone could outlast SageMaker's timeout.
    monkeypatch.setattr(quotas, "MODEL_READY_SECONDS", 280)
    names = [f"model-{number}" for number in range(30)]
    for name in names:
        ballast = "global weights; weights = b'w' * (100 << 20)"
        write_archive(tmp_path / f"{name}.tar.gz", saying(name, ballast))
    calls = names * 2
    random.Random(0).shuffle(calls)
    with Endpoint(tmp_path, image=pytorch_inference_image, memory=850 << 20) as endpoint:
        aws = runtime_client(endpoint.url)

        def ask(name):
            reply = aws.invoke_endpoint(EndpointName="any", TargetModel=f"{name}.tar.gz", Body="1")
            return reply["Body"].read().decode()

        with ThreadPoolExecutor(10) as pool:
            assert list(pool.map(ask, calls)) == calls
    log = capsys.readouterr().err
    assert 3 <= max(map(int, re.findall(r"\((\d+) in memory\)", log))) <= 7
    assert log.count("evicted, since memory is short") >= 22
