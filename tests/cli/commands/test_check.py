"""The options and the table of `sagedock check`."""

import pytest

from sagedock.checking.report import Finding, Report
from sagedock.commands.check import as_table
from support.checks import packed
from support.command import one_line_error, sagedock
from support.files import write_tree


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "Give an artifact"),
        (["absent.tar.gz"], "There is nothing at absent.tar.gz"),
        (["store", "--code=store"], "--code is for one model"),
        (["store/a.tar.gz", "--code=absent"], "'absent' does not exist"),
        (["store/a.tar.gz", "--sample=large.csv"], "at most 26,214,400 bytes"),
        (["store/a.tar.gz", "--data=hello"], "--content-type"),
        (["store/a.tar.gz", "--data=1", "--accept=a\nb"], "not a media type"),
        (["store/a.tar.gz", "--data=1", "--sample=large.csv"], "not both"),
        (["--image=x", "--runner=process"], "--runner docker"),
        (["--image=x", "--job=training", "--data=1"], "takes no artifact"),
    ],
)
def test_a_mistaken_command_gets_one_line(tmp_path, arguments, phrase):
    write_tree(tmp_path, {"store/a.tar.gz": "x", "large.csv": b"1" * (25 * 2**20 + 1)})
    assert phrase in one_line_error(sagedock("check", *arguments, cwd=tmp_path))


def test_the_table_has_a_row_for_each_finding_and_shows_control_characters(tmp_path):
    done = sagedock("check", packed(tmp_path, {"a\x1b[2J.tar.gz": "x"}))
    heading, archive, layout, _, total = done.stdout.splitlines()
    assert (done.returncode, heading) == (1, str(tmp_path / "model.tar.gz"))
    assert archive.startswith("  PASS  archive  It is")
    assert layout.startswith("  FAIL  layout   It holds only a\\x1b[2J.tar.gz")
    assert total == "1 passed, 1 failed, 0 warned, 0 skipped"


def test_a_terminal_gets_details_wrapped_in_their_column():
    report = Report({"model": [Finding("load", "warn", "word " * 20)]})
    assert report.passed
    assert (
        as_table(report, 60).splitlines()[2] == " " * len("  WARN  load  ") + "word " * 8 + "word"
    )
