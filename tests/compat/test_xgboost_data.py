"""`sagemaker_xgboost_container`'s readers. programs/xgboost_data.py writes each case."""

import json
import subprocess
from pathlib import Path

import pytest

from sagedock.images.prefix import ensure_prefix

pytestmark = pytest.mark.slow

ROWS = [[1, 2, 4], [0, 3, 5]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    prefix, folder = ensure_prefix("tabular"), tmp_path_factory.mktemp("tables")
    command = [prefix.bin / "python", Path(__file__).with_name("programs") / "xgboost_data.py"]
    printed = subprocess.check_output(command, cwd=folder, env=prefix.environment)
    return json.loads(printed.splitlines()[-1])


def test_parquet_columns_are_matched_by_name(read):
    assert read["files in other orders"] == ROWS * 3
    assert read["a later channel"] == ROWS
    assert "same label" in read["a later label"]
    assert "missing: 'b'; unknown: 'c'" in read["another name"]
    assert "missing: 'b'" in read["a column short"]


def test_an_index_is_not_taken_for_the_label(read):
    for case in ("an index", "a shuffled index", "a later part's index", "an index as a column"):
        assert "pandas' index" in read[case], case
    assert "pandas' index" in read["joined indexes"]
    assert read["classes in turn"][-1] == [24, 1, 1.5]
    assert read["a few classes"] == [[0, 5], [1, 5], [2, 5]]
    assert read["distinct prices"][-1] == [597, 1, 1.5]


def test_what_aws_would_misread_is_named(read):
    assert all("header=False" in read[case] for case in ("a header", "a header and an index"))
    assert all("gzip" in read[case] for case in ("packed csv", "packed libsvm"))
    assert "line 20001, column 2" in read["a late mistake"]


def test_an_empty_cell_is_a_missing_value(read):
    assert read["plain"] == read["untidy"] == [[1, 2, 0], [0, 0, 5]]
    assert read["an empty column"] == [[1, 2, 0], [0, 3, 0]]
    assert read["8,4,"] == [[8, 4, 0]]
    assert read[",,\n1,2,3"] == [[0, 0, 0], [1, 2, 3]]
    assert "'a' is not a number" in read["a,b\n1,2"]


def test_dealing_rows_to_hosts_keeps_each_group_together(read):
    assert read["dealt"] == [[0, 1, 3, 4], [2]]
