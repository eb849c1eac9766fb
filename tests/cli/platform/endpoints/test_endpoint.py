"""The life cycle of an endpoint."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from sagedock.containers import client
from sagedock.events import Output, StatusChange
from sagedock.platform.artifacts import Artifact
from sagedock.platform.endpoints.async_calls import CallStore
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.endpoints.endpoint import HostedEndpoint
from sagedock.platform.endpoints.handle import EndpointHandle
from sagedock.platform.endpoints.model_container import ModelContainer
from sagedock.platform.endpoints.router import Router
from sagedock.platform.endpoints.spec import AsyncSpec, EndpointSpec, VariantSpec
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import OBEDIENT, plain_server, runtime_client
from support.waiting import wait_until

WORD = "request.reply(os.environ['WORD'].encode())"


@pytest.fixture
def config(runtime, tmp_path):
    model = write_tree(tmp_path / "model", OBEDIENT)
    return EndpointConfig(model, runner="process", environment=plain_server(tmp_path / "bin"))


@pytest.fixture
def saying(config, tmp_path):
    """Describes an endpoint whose container has this WORD."""

    def saying(word):
        source = Artifact(str(config.path), packed=False)
        container = ModelContainer(source=source, options=config, environment={"WORD": word})
        calls = AsyncSpec(str(tmp_path / "answers"), inputs="", at_once=1)
        return EndpointSpec(variants=[VariantSpec([container])], asynchronous=calls)

    return saying


@pytest.fixture
def hosted(tmp_path):
    """An endpoint with nothing deployed, and its address."""
    with ExitStack() as stack:
        router = stack.enter_context(Router("127.0.0.1", 0))
        calls = CallStore(tmp_path / "calls", users_storage())
        endpoint = stack.enter_context(HostedEndpoint(router.loop, calls, threading.Event()))
        router.loop.run(router.open(endpoint, None))
        yield endpoint, router.url


def ask(url, body=WORD):
    return client.request("POST", f"{url}/endpoints/any/invocations", body.encode())


def test_a_handle_reports_its_statuses_and_output(config):
    heard = []
    with EndpointHandle(config, users_storage()).start(heard.append) as handle:
        assert handle.wait_until_ready()
        assert ask(handle.url, "os.write(1, b'hello'); request.reply(1)").status == 200
    handle.flush()
    statuses = [event.status for event in heard if isinstance(event, StatusChange)]
    assert statuses == ["Creating", "InService", "Stopping", "Stopped"]
    assert b"".join(event.data for event in heard if isinstance(event, Output)) == b"hello"


def test_a_router_that_is_given_outlives_a_container_that_ends(config):
    with Router("127.0.0.1", 0) as router:
        handle = EndpointHandle(config, users_storage(), router).start()
        handle.wait_until_ready()
        ask(router.url, "os._exit(3)")
        with pytest.raises(UserError, match="exit code 3"):
            handle.wait()
        assert (handle.status, ask(router.url).status) == ("Failed", 424)
        assert client.request("POST", f"{router.url}/endpoints/a/async-invocations").status == 503


def test_a_container_that_ends_is_restarted_if_the_spec_says_so(hosted, saying):
    endpoint, url = hosted
    endpoint.deploy(replace(saying("back"), restarts=True))
    assert ask(url, "os._exit(3)").status == 424
    wait_until(lambda: endpoint.watch() or ask(url).body == b"back", "the new container")


def test_an_update_lets_old_variants_finish_and_gives_new_ones_the_queue(hosted, saying, tmp_path):
    endpoint, url = hosted
    endpoint.deploy(saying("old"))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, url, f"wait('{tmp_path}/one'); {WORD}")
        running, waiting = (
            runtime_client(url).invoke_endpoint_async(EndpointName="any", Body=body)
            for body in (f"wait('{tmp_path}/two'); {WORD}", WORD)
        )
        wait_until(lambda: len(list(tmp_path.glob("*.entered"))) == 2, "both requests")
        update = pool.submit(endpoint.deploy, saying("new"))
        wait_until(lambda: ask(url).body == b"new", "the new variant")
        assert not update.done()
        write_tree(tmp_path, {"one": "", "two": ""})
        assert (update.result(), slow.result().body) == (None, b"old")
    endpoint.drain()
    assert [Path(c["OutputLocation"]).read_text() for c in (running, waiting)] == ["old", "new"]
    assert ask(url).status == 503


def test_a_listener_that_stalls_or_fails_harms_nothing(config):
    released, handle = threading.Event(), EndpointHandle(config, users_storage())
    with handle.start(lambda _: released.wait(), lambda _: 1 / 0):
        handle.wait_until_ready()
        assert ask(handle.url, "os.write(2, b'x' * 10**6); request.reply(1)").status == 200
    assert handle.status == "Stopped"
    released.set()


def test_the_api_loads_aiohttp_only_to_serve():
    code = (
        "import sagedock, sys; sagedock.train, sagedock.Endpoint; print('aiohttp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
