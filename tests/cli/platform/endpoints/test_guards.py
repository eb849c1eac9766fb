"""What the local endpoint refuses. Every request goes to a port of the test's own."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from aiohttp.test_utils import make_mocked_request

from sagedock import Endpoint
from sagedock.containers import client, quotas
from sagedock.platform.endpoints import guards
from sagedock.platform.endpoints.errors import AccessDeniedException
from support.files import write_tree
from support.hosting import OBEDIENT, plain_server
from support.waiting import wait_until

BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture(scope="module")
def url(runtime, tmp_path_factory):
    model = write_tree(tmp_path_factory.mktemp("model"), OBEDIENT)
    environment = plain_server(tmp_path_factory.mktemp("bin"))
    with Endpoint(model, runner="process", environment=environment) as endpoint:
        yield endpoint.url


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8080"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example:8080"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "printer.local", "Origin": "http://printer.local"}, 403),
        ({}, 200),
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "host.docker.internal:8080"}, 200),
        ({"Host": "compose-service"}, 200),
        ({"Sec-Fetch-Mode": "cors", "User-Agent": "node"}, 200),
    ],
)
def test_what_a_web_page_could_send_never_reaches_the_model(url, tmp_path, headers, status):
    body = f"open('{tmp_path}/ran', 'w').close(); request.reply(1)".encode()
    for route in ("/invocations", "/endpoints/a/invocations"):
        assert client.request("POST", url + route, body, headers).status == status
    assert (tmp_path / "ran").exists() == (status == 200)


def test_a_browser_can_read_only_by_the_endpoints_address(url):
    assert client.request("GET", f"{url}/models", None, BROWSER).status == 200
    assert client.request("GET", f"{url}/models", None, BROWSER | {"Host": "box"}).status == 403


def test_on_a_wider_address_any_name_will_do_but_not_for_a_browser():
    def check(guard, method, **headers):
        guard.check(make_mocked_request(method, "/", {"Host": "box.example:80", **headers}))

    wide = guards.BrowserGuard("0.0.0.0", "0.0.0.0")
    check(wide, "POST")
    check(wide, "GET")
    check(guards.BrowserGuard("Box.example", "127.0.0.1"), "GET", **BROWSER)
    for method, headers in (("GET", BROWSER), ("POST", {"Origin": "http://box.example:80"})):
        with pytest.raises(AccessDeniedException, match="is not 'box"):
            check(wide, method, **headers)


def test_a_body_that_does_not_fit_waits_for_room(url, tmp_path, monkeypatch):
    def send(statement, size=600):
        body = f"{statement}; request.reply(1) #".encode().ljust(size)
        return client.request("POST", f"{url}/invocations", body).status

    monkeypatch.setattr(guards, "MAX_BUFFERED_BYTES", 1000)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(send, f"wait('{tmp_path}/gate')")
        try:
            wait_until((tmp_path / "gate.entered").exists, "the first request")
            assert send("pass", size=100) == 200
            with monkeypatch.context() as patch:
                patch.setattr(quotas, "INVOCATION_SECONDS", 0.1)
                assert send("pass") == 503
            second = pool.submit(send, f"assert os.path.exists('{tmp_path}/gate')")
        finally:
            (tmp_path / "gate").touch()
        assert (first.result(), second.result()) == (200, 200)


def test_a_sender_who_stalls_gives_up_its_room(url, monkeypatch):
    monkeypatch.setattr(guards, "MAX_BUFFERED_BYTES", 1000)
    monkeypatch.setattr(guards, "UPLOAD_SECONDS", 0.5)
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stalled:
        stalled.sendall(
            b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n"
        )
        assert stalled.recv(4096).startswith(b"HTTP/1.1 400")
        assert client.request("POST", f"{url}/invocations", b"request.reply(1)").status == 200
