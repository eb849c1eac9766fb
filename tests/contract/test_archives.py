import io
import os
import random
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagedock_contract import archives
from sagedock_contract.errors import UserError
from support.files import write_tree


def tar_of(path, *members, mode="w:gz"):
    """Each member is (name, bytes) or (name, tar type, link)."""
    with tarfile.open(path, mode) as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
                tar.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                tar.addfile(info)
    return path


def test_a_packed_folder_unpacks_whole(tmp_path):
    source = write_tree(tmp_path / "source", {"code/run.sh": "echo", "weights é.pt": b"\0\1"})
    (source / "code/run.sh").chmod(0o4750)
    (source / "latest").symlink_to("weights é.pt")
    os.link(source / "weights é.pt", source / "twin")
    (source / "empty").mkdir()

    archives.pack(source, tmp_path / "model.tar.gz")
    archives.unpack(tmp_path / "model.tar.gz", tmp_path / "copy")

    copy = tmp_path / "copy"
    assert (copy / "latest").is_symlink()
    assert (copy / "latest").read_bytes() == (copy / "twin").read_bytes() == b"\0\1"
    assert (copy / "code/run.sh").stat().st_mode & 0o7777 == 0o755
    assert (copy / "empty").is_dir()


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_the_content_decides_the_format_not_the_name(tmp_path, mode):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as inner:
        inner.writestr("data.pkl", "as torch saves")
    archive = tar_of(tmp_path / "model.tar.gz", ("./model.pt", zipped.getvalue()), mode=mode)
    archives.unpack(archive, tmp_path / "out")
    assert (tmp_path / "out/model.pt").read_bytes() == zipped.getvalue()


def test_a_zip_unpacks_and_cannot_climb_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.mar", "w") as zipped:
        zipped.writestr("MAR-INF/MANIFEST.json", "{}")
        zipped.writestr("../escaped", "x")
    with pytest.raises(UserError, match="outside the target"):
        archives.unpack(tmp_path / "model.mar", tmp_path / "out")
    assert (tmp_path / "out/MAR-INF/MANIFEST.json").read_text() == "{}"
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("../escaped", b"x")], "outside the target"),
        ([("up", tarfile.SYMTYPE, ".."), ("up/escaped", b"x")], "outside the target"),
        ([("link", tarfile.SYMTYPE, "../precious")], "leads outside"),
        ([("link", tarfile.LNKTYPE, "../precious")], "outside the target"),
        ([("link", tarfile.LNKTYPE, "missing")], "hard link"),
        ([("pipe", tarfile.FIFOTYPE, "")], "device or pipe"),
    ],
)
def test_what_would_reach_outside_is_refused(tmp_path, members, cause):
    (tmp_path / "precious").write_text("kept")
    with pytest.raises(UserError, match=cause):
        archives.unpack(tar_of(tmp_path / "a.tgz", *members), tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["a.tgz", "out", "precious"]
    assert os.listdir(tmp_path / "out") == []


paths = st.lists(st.sampled_from(["a", "b", "..", ".", "precious"]), min_size=1, max_size=3).map(
    "/".join
)
members = st.one_of(
    st.tuples(paths, st.just(b"overwritten")),
    st.tuples(paths, st.sampled_from([tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE]), paths),
)


@settings(max_examples=300)
@given(st.lists(members, max_size=5))
def test_no_arrangement_of_links_reaches_outside(tmp_path_factory, members):
    root = tmp_path_factory.mktemp("unpack")
    (root / "precious").write_text("kept")
    target = root / "out"
    with suppress(UserError):
        archives.unpack(tar_of(root / "a.tgz", *members), target)
    assert sorted(os.listdir(root)) == ["a.tgz", "out", "precious"]
    assert (root / "precious").read_text() == "kept"
    assert (root / "precious").stat().st_nlink == 1
    for path in target.rglob("*"):
        assert os.path.realpath(path).startswith(str(target))


def test_the_size_limit_refuses_before_writing(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEDOCK_MAX_UNPACKED_GB", "0.001")
    archive = tar_of(tmp_path / "a.tgz", ("small", b"x"), ("large", bytes(2**21)))
    with pytest.raises(UserError, match=r"more than 0\.001 GB. Raise SAGEDOCK_MAX_UNPACKED_GB"):
        archives.unpack(archive, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["small"]


def test_too_many_entries_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    archive = tar_of(tmp_path / "a.tgz", *((name, b"") for name in "abc"))
    with pytest.raises(UserError, match="more than 2 entries"):
        archives.unpack(archive, tmp_path / "out")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"<html>Access denied</html>",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-4],
        lambda data: data[:20_000] + bytes([data[20_000] ^ 1]) + data[20_001:],
    ],
    ids=["empty", "text", "half", "no checksum", "flipped bit"],
)
def test_a_damaged_archive_is_never_taken_for_whole(tmp_path, damage):
    archive = tar_of(tmp_path / "a.tgz", ("weights", random.Random(0).randbytes(50_000)))
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match="is not a whole tar or zip archive"):
        archives.unpack(archive, tmp_path / "out")
