"""Endpoints as handles, alone and behind one router."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagedock.containers import client
from sagedock.events import Output, StatusChange
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.endpoints.endpoint import EndpointHandle
from sagedock.platform.endpoints.router import Router
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import OBEDIENT, plain_server
from support.waiting import wait_until


@pytest.fixture
def handle(runtime, tmp_path):
    environment = plain_server(tmp_path / "bin")
    model = write_tree(tmp_path / "model", OBEDIENT)

    def handle(router=None, name=None, word=""):
        variables = environment | {"WORD": word}
        config = EndpointConfig(path=model, name=name, runner="process", environment=variables)
        return EndpointHandle(config, router)

    return handle


def ask(url, name, body="request.reply(os.environ['WORD'].encode())"):
    return client.request("POST", f"{url}/endpoints/{name}/invocations", body.encode())


def test_one_router_serves_endpoints_that_come_go_and_fail_apart(handle):
    heard = []
    with (
        Router() as router,
        handle(router, "a", "one").start(heard.append) as a,
        handle(router, "b", "two").start() as b,
    ):
        assert (a.wait_until_ready(), b.wait_until_ready(), a.url) == (True, True, router.url)
        assert (ask(a.url, "a").body, ask(a.url, "b").body) == (b"one", b"two")
        assert b"There are a, b" in ask(a.url, "c").body
        assert b"names no endpoint" in client.request("POST", f"{a.url}/invocations").body

        ask(a.url, "b", "os.write(1, b'from b'); os._exit(3)")
        with pytest.raises(UserError, match="exit code 3"):
            b.wait()
        assert (b.status, ask(a.url, "b").status) == ("Failed", 424)
        assert ask(a.url, "a", "os.write(1, b'from a'); request.reply(1)").status == 200
        a.stop()
        a.wait()
        assert b"Endpoint a not found" in ask(a.url, "a").body
    a.flush()
    statuses = [event.status for event in heard if isinstance(event, StatusChange)]
    assert statuses == ["Creating", "InService", "Stopping", "Stopped"]
    assert b"".join(event.data for event in heard if isinstance(event, Output)) == b"from a"


def test_a_new_endpoint_takes_over_a_name_and_the_old_one_finishes_its_requests(handle, tmp_path):
    with Router() as router, handle(router, "a").start() as old, ThreadPoolExecutor() as pool:
        old.wait_until_ready()
        slow = pool.submit(ask, old.url, "a", f"wait('{tmp_path}/gate'); request.reply(b'old')")
        wait_until((tmp_path / "gate.entered").exists, "the request")
        with handle(router, "a", "new").start() as new:
            new.wait_until_ready()
            old.stop()
            wait_until(lambda: old.status == "Stopping", "the stop")
            (tmp_path / "gate").touch()
            old.wait()
            assert (slow.result().body, ask(new.url, "a").body) == (b"old", b"new")


def test_a_listener_that_stalls_or_fails_harms_nothing(handle):
    released = threading.Event()
    with handle().start(lambda _: released.wait(), lambda _: 1 / 0) as endpoint:
        endpoint.wait_until_ready()
        assert ask(endpoint.url, "a", "os.write(2, b'x' * 10**6); request.reply(1)").status == 200
    assert endpoint.status == "Stopped"
    released.set()


def test_the_api_loads_aiohttp_only_to_serve():
    code = (
        "import sagedock, sys; sagedock.train, sagedock.Endpoint; print('aiohttp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
