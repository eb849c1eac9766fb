import http.server
import os
import threading

import pytest

from sagedock.storage.packing import pack
from sagedock_contract.code import fetch_code
from sagedock_contract.errors import UserError
from support.files import write_tree

FILES = {"train.py": "first", "lib/util.py": "second"}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def source(tmp_path):
    folder = write_tree(tmp_path / "my source", FILES)
    pack(folder, tmp_path / "code.tar.gz")
    return folder


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("name", ["my source", "code.tar.gz"])
def test_a_folder_or_an_archive(source, tmp_path, prefix, name):
    fetch_code(f"{prefix}{tmp_path / name}", tmp_path / "new/code")
    assert contents(tmp_path / "new/code") == FILES


def test_a_single_file(source, tmp_path):
    fetch_code(str(source / "train.py"), tmp_path / "code")
    assert contents(tmp_path / "code") == {"train.py": "first"}


def test_the_copy_of_read_only_code_is_writable(source, tmp_path):
    (source / "train.py").chmod(0o555)
    (source / "dangling").symlink_to("nowhere")
    fetch_code(str(source), tmp_path / "code")
    assert (tmp_path / "code/train.py").stat().st_mode & 0o777 == 0o755


def test_what_cannot_be_copied_is_left_out(source, tmp_path):
    (source / "lib/up").symlink_to("..")
    os.mkfifo(source / "pipe")
    fetch_code(str(source), tmp_path / "code")
    assert contents(tmp_path / "code") == FILES


@pytest.mark.parametrize("target", [".", "inside"])
def test_a_target_within_the_source(source, target):
    fetch_code(str(source), source / target)
    assert contents(source / target) == FILES


def test_a_gzipped_tar_is_unpacked_whatever_its_name(source, tmp_path):
    (tmp_path / "code.tar.gz").rename(tmp_path / "sourcedir")
    fetch_code(str(tmp_path / "sourcedir"), tmp_path / "code")
    assert contents(tmp_path / "code") == FILES


def test_a_dropped_download_is_tried_again(source, tmp_path, monkeypatch):
    archive, cuts = (tmp_path / "code.tar.gz").read_bytes(), [10, 20]

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", len(archive))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(archive[: cuts.pop() if cuts else None])

    with http.server.HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("S3_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            fetch_code("s3://bucket/code.tar.gz", tmp_path / "code")
        finally:
            server.shutdown()
    assert (contents(tmp_path / "code"), cuts) == (FILES, [])


def test_an_archive_or_a_script_on_s3(source, tmp_path, bucket):
    bucket.upload_file(str(tmp_path / "code.tar.gz"), "a #1?/code.tar.gz")
    bucket.upload_file(str(source / "train.py"), "train.py")
    fetch_code(f"s3://{bucket.name}/a #1?/code.tar.gz", tmp_path / "archive")
    fetch_code(f"s3://{bucket.name}/train.py", tmp_path / "script")
    assert contents(tmp_path / "archive") == FILES
    assert contents(tmp_path / "script") == {"train.py": "first"}


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("{folder}/absent", "There is no code at"),
        ("ftp://127.0.0.1/code.tar.gz", "Give an s3:// or file://"),
        ("s3://{bucket}/absent.tar.gz", "Cannot download the code from .*Not Found"),
        ("s3://{bucket}/prefix/", "There is no code at"),
        ("s3://{bucket}", "names no file"),
    ],
)
def test_a_bad_location_is_explained(tmp_path, bucket, location, message):
    with pytest.raises(UserError, match=message):
        fetch_code(location.format(folder=tmp_path, bucket=bucket.name), tmp_path / "code")
