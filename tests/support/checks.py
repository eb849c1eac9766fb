"""Runs `sagedock check`, and reads its findings."""

import json

from sagedock.storage.packing import pack
from support.command import sagedock
from support.files import write_tree


def packed(tmp_path, files):
    pack(write_tree(tmp_path / "packed", files), tmp_path / "model.tar.gz")
    return tmp_path / "model.tar.gz"


def verdicts(findings):
    """{check: "status: detail"}, with a check's rows joined."""
    rows = {}
    for finding in findings:
        row = f"{finding['status']}: {finding['detail']}"
        rows[finding["check"]] = f"{rows.get(finding['check'], '')}\n{row}".strip()
    return rows


def checked(*arguments):
    done = sagedock("check", *arguments, "--json")
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    failed = any(finding["status"] == "fail" for finding in report["findings"])
    assert (done.returncode, report["passed"], report["format"]) == (int(failed), not failed, 1)
    return verdicts(report["findings"])


def assert_row(row, status, *phrases):
    assert row.startswith(f"{status}: "), row
    for phrase in phrases:
        assert phrase in row
