"""`make audit`, against a stand-in for OSV on loopback."""

import json
import socket
import subprocess
import sys
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tools import audit

from sagedock.images.catalogue import rows
from support.containers import CHECKOUT

pytestmark = pytest.mark.rarely_changed

CHAINER = ("chainer", "7.8.1")


class Osv(BaseHTTPRequestHandler):
    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        pin = (query["package"]["name"], query["version"])
        self.server.asked.add(pin)
        fix = {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "99.1"}]}
        affected = [{"package": query["package"], "ranges": [fix]}]
        fault = {"id": "PYSEC-0-1", "aliases": ["CVE-0-1"], "affected": affected}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"vulns": [fault]} if pin in self.server.faulty else {}).encode()
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def database():
    with ThreadingHTTPServer(("127.0.0.1", 0), Osv) as server:
        server.asked, server.faulty = set(), {audit.CANARY, CHAINER}
        server.url = f"http://127.0.0.1:{server.server_port}/v1/query"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_audit(url):
    command = [sys.executable, CHECKOUT / "tools/audit.py", f"--url={url}"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_every_locked_version_is_looked_up_and_a_finding_fails(database):
    done = run_audit(database.url)
    assert done.returncode == 1, done.stderr
    line = "chainer 7.8.1 (chainer:cpu, chainer:gpu): PYSEC-0-1, CVE-0-1. Fixed in 99.1."
    assert line in done.stdout.splitlines()
    assert database.asked == {*audit.locked_pins(audit.DOCKER), audit.CANARY}
    names = [name for name, _ in database.asked]
    assert names.count("torch") == len(rows("pytorch"))  # conda-forge's and PyPI's
    assert "setuptools" in names
    assert not {"pytorch", "pytorch-cpu", "openssl"} & set(names)


def test_a_database_that_knows_nothing_is_no_clean_result(database):
    database.faulty = set()
    done = run_audit(database.url)
    assert (done.returncode, done.stdout) == (2, "")
    assert "knows of no fault in jinja2 2.10" in done.stderr


def test_with_no_database_in_reach_it_says_so():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run_audit(f"http://127.0.0.1:{closed.getsockname()[1]}/v1/query")
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert line.startswith("Nothing was audited")
    assert "Connection refused" in line


@pytest.mark.parametrize(
    ("package", "name", "days_left", "failures", "message"),
    [
        ("Chainer", "CVE-0-1", 2, 0, "Excepted until"),
        ("chainer", "PYSEC-0-1", -1, 1, "Its exception expired"),
        ("numpy", "CVE-0-1", 2, 1, "can be removed"),
        ("chainer", "CVE-0-2", 2, 1, "can be removed"),
    ],
)
def test_an_exception_covers_one_fault_until_its_date(
    package, name, days_left, failures, message, tmp_path, capsys
):
    path = tmp_path / "exceptions.toml"
    expires = date.today() + timedelta(days_left)
    path.write_text(
        f'[[exceptions]]\npackage = "{package}"\nid = "{name}"\nreason = "x"\nexpires = {expires}'
    )
    finding = audit.Finding(CHAINER, ("PYSEC-0-1", "CVE-0-1"), ())
    pins = {CHAINER: {"chainer:cpu"}}
    assert audit.report([finding], audit.read_exemptions(path), pins) == failures
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(
    "rest",
    [
        "expires = 2000-01-31",
        'reason = " "\nexpires = 2000-01-31',
        'reason = "x"',
        'reason = "x"\nexpires = "never"',
        "reason = ",
    ],
)
def test_an_exception_needs_a_reason_and_a_date(rest, tmp_path):
    path = tmp_path / "exceptions.toml"
    path.write_text(f'[[exceptions]]\npackage = "chainer"\nid = "CVE-0-1"\n{rest}')
    with pytest.raises(SystemExit, match=r"exceptions\.toml"):
        audit.read_exemptions(path)


@pytest.mark.parametrize(("holders", "failures"), [({"a:1.0-cpu"}, 0), ({"a:1.0-cpu", "a:cpu"}, 1)])
def test_a_finding_in_older_rows_alone_is_listed_and_passes(capsys, holders, failures):
    finding = audit.Finding(("pillow", "9.5.0"), ("CVE-0-2",), ("10.0.1",))
    assert audit.report([finding], [], {finding.pin: holders}) == failures
    assert "CVE-0-2" in capsys.readouterr().out
