"""pandas, pyarrow, s3fs and s5cmd, with no settings but the service's variables."""

import os
import subprocess

import pytest

from support.containers import CHECKOUT
from support.sdk import locked_python

pytestmark = pytest.mark.slow

USERS_TESTS = """
import os, subprocess, sys
from pathlib import Path

import boto3, pandas, pyarrow, pyarrow.fs, pyarrow.parquet, s3fs
import sagedock

def test_frames(number):
    frame = pandas.DataFrame({"run": [number] * 3, "name": ["a", "é", "c,d"]})
    frame.to_csv("s3://data/frame.csv", index=False)
    assert pandas.read_csv("s3://data/frame.csv").equals(frame)
    frame.to_parquet("s3://data/frame.parquet")
    assert pandas.read_parquet("s3://data/frame.parquet").equals(frame)
    table = pyarrow.table(frame)
    pyarrow.parquet.write_to_dataset(table, "s3://data/set", partition_cols=["name"])
    assert pyarrow.parquet.read_table("s3://data/set")["run"].to_pylist() == [number] * 3

def test_files_of_several_parts():
    content, files = os.urandom(11 * 2**20), s3fs.S3FileSystem()
    arrow, path = pyarrow.fs.FileSystem.from_uri("s3://data/by-arrow")
    with arrow.open_output_stream(path) as file:
        file.write(content)
    assert files.cat(path) == content
    assert files.info(path)["ETag"].endswith('-2"')
    with files.open("data/by-s3fs", "wb", block_size=5 * 2**20) as file:
        file.write(content)
    with files.open("data/by-s3fs", "ab") as file:
        file.write(b"more")
    arrow.move("data/by-s3fs", "data/moved")
    assert arrow.open_input_file("data/moved").read() == content + b"more"

def test_s5cmd():
    s5cmd = Path(sys.executable).with_name("s5cmd")
    assert os.environ["S3_ENDPOINT_URL"] == service.url
    subprocess.run([s5cmd, "--log=error", "pipe", "s3://data/piped"], input=b"text", check=True)
    assert subprocess.check_output([s5cmd, "cat", "s3://data/piped"]) == b"text"

for number in range(2):
    with sagedock.Service(runner="process") as service:
        boto3.client("s3").create_bucket(Bucket="data")
        assert s3fs.S3FileSystem().ls("data") == []
        test_frames(number)
        if number:
            test_files_of_several_parts()
            test_s5cmd()
        print("passed", number)
"""


def test_they_write_and_read_through_each_new_service(tmp_path):
    source = os.pathsep.join(str(CHECKOUT / folder) for folder in ("cli", "contract"))
    done = subprocess.run(
        [locked_python("s3-clients"), "-c", USERS_TESTS],
        env=os.environ | {"PYTHONPATH": source, "PYTHONDONTWRITEBYTECODE": ""},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "passed 0\npassed 1\n"), done.stderr
    assert "no effect" not in done.stderr


def test_duckdb_is_given_the_address_as_it_wants_it(idle):
    assert f"http://{idle.variables['DUCKDB_S3_ENDPOINT']}" == idle.url
    assert idle.variables["DUCKDB_S3_USE_SSL"] == "false"
