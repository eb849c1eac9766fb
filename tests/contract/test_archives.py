import gzip
import io
import lzma
import os
import random
import subprocess
import sys
import tarfile
import zipfile
import zlib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagedock.storage.packing import pack
from sagedock_contract import archives
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile
from sagedock_contract.runtime.installer import Installer
from support.files import write_tree
from support.fuzzing import damaged

CAPTURED = {"capture_output": True, "text": True}


def tar_of(path, *members, mode="w:gz", **options):
    """Each member is (name, bytes) or (name, tar type, link)."""
    with tarfile.open(path, mode, **options) as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
                tar.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                tar.addfile(info)
    return path


def listing(folder):
    """What a tree holds, with no link followed."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(path):
                content = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    content = (file.read(), os.access(path, os.X_OK))
            else:
                content = None
            found[os.path.relpath(path, folder)] = content
    return found


def test_a_packed_folder_unpacks_whole(tmp_path):
    source = write_tree(tmp_path / "source", {"code/run.sh": "echo", "weights é.pt": b"\0\1"})
    (source / "code/run.sh").chmod(0o4750)
    (source / "latest").symlink_to("weights é.pt")
    os.link(source / "weights é.pt", source / "twin")
    (source / "empty").mkdir()

    pack(source, tmp_path / "model.tar.gz")
    archives.unpack(tmp_path / "model.tar.gz", tmp_path / "copy")

    copy = tmp_path / "copy"
    assert (copy / "latest").is_symlink()
    assert (copy / "latest").read_bytes() == (copy / "twin").read_bytes() == b"\0\1"
    assert (copy / "code/run.sh").stat().st_mode & 0o7777 == 0o755
    assert (copy / "empty").is_dir()
    (tmp_path / "by-tar").mkdir()
    subprocess.run(["tar", "-xzf", "model.tar.gz", "-C", "by-tar"], cwd=tmp_path, check=True)
    assert listing(tmp_path / "by-tar") == listing(copy) == listing(source)


@pytest.mark.parametrize(
    "options",
    [
        "--format=gnu",
        "--format=gnu --sparse",
        "--format=ustar --exclude=zzz*",
        "--format=v7 --exclude=zzz* --exclude=yyy*",
        "--format=pax --pax-option=comment=global",
        *(f"--format=pax --sparse-version={version}" for version in ("0.0", "0.1", "1.0")),
    ],
)
def test_each_of_gnu_tars_formats_unpacks_as_it_does_there(tmp_path, options):
    files = {f"{'y' * 90}/{'x' * 90}": "prefix", "z" * 200: "long", "é\n": "", "block": "b" * 512}
    source = write_tree(tmp_path / "source", files)
    (source / "zzz-link").symlink_to("z" * 200)
    with (source / "holes").open("wb") as file:
        for stretch in range(60):
            file.seek(stretch * 2**14)
            file.write(b"%d" % stretch)
        file.truncate(2**20)
    command = ["tar", *options.split(), "-cf", "a.tar", "-C", "source", ".", "./block"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (tmp_path / "theirs").mkdir()
    subprocess.run(["tar", "-xf", "a.tar", "-C", "theirs"], cwd=tmp_path, check=True)
    archives.unpack(tmp_path / "a.tar", tmp_path / "ours")
    assert listing(tmp_path / "ours") == listing(tmp_path / "theirs")
    assert (tmp_path / "ours/holes").read_bytes() == (source / "holes").read_bytes()


@given(
    st.dictionaries(st.text("aé =\n1", min_size=1, max_size=120), st.binary(max_size=600)),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_what_tarfile_writes_unpacks_whole(tmp_path_factory, files, tar_format):
    root = tmp_path_factory.mktemp("formats")
    archives.unpack(tar_of(root / "a.tgz", *files.items(), format=tar_format), root / "out")
    assert listing(root / "out") == {name: (data, False) for name, data in files.items()}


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


@pytest.mark.parametrize("last", ["file", "hard link", "link"])
def test_links_chained_past_path_max_reach_nothing(tmp_path, last):
    """CVE-2025-4517: `os.path.realpath` stops resolving once a path passes PATH_MAX."""
    (tmp_path / "precious").write_text("kept")
    members, short, long = [], "", "d" * 247
    for step in "abcdefghijklmnop":
        members += [(short + long, tarfile.DIRTYPE, ""), (short + step, tarfile.SYMTYPE, long)]
        short += f"{step}/"
    members.append((short + "l" * 254, tarfile.SYMTYPE, "../" * 16))
    members.append(("escape", tarfile.SYMTYPE, f"{short}{'l' * 254}/.."))
    members += {
        "file": [("escape/precious", b"overwritten")],
        "hard link": [("twin", tarfile.LNKTYPE, "escape/precious")],
        "link": [],
    }[last]
    with pytest.raises(UserError, match="link"):
        archives.unpack(tar_of(tmp_path / "a.tgz", *members), tmp_path / "out")
    assert (tmp_path / "precious").read_text() == "kept"
    assert list(listing(tmp_path / "out")) == [long]


def test_a_link_that_the_target_already_holds_is_not_written_through(tmp_path):
    write_tree(tmp_path, {"elsewhere/precious": "kept", "out/.keep": ""})
    (tmp_path / "out/folder").symlink_to("../elsewhere")
    (tmp_path / "out/file").symlink_to("../elsewhere/precious")
    archives.unpack(tar_of(tmp_path / "a.tgz", ("file", b"new")), tmp_path / "out")
    with pytest.raises(UserError, match="behind the link 'folder'"):
        archives.unpack(tar_of(tmp_path / "b.tgz", ("folder/precious", b"new")), tmp_path / "out")
    assert (tmp_path / "out/file").read_text() == "new"
    assert (tmp_path / "elsewhere/precious").read_text() == "kept"


def test_links_that_stay_inside_are_kept_and_reported(tmp_path):
    links = {"config": "latest/../../top", "latest": "steps/5", "loop": "loop"}
    members = [(name, tarfile.SYMTYPE, text) for name, text in links.items()]
    archive = tar_of(tmp_path / "a.tgz", *members, ("steps/5/w", b"5"), ("/top", b"top"))
    unportable = archives.unpack(archive, tmp_path / "out")
    assert (tmp_path / "out/config").read_text() == "top"
    assert unportable == archives.UnportableMembers(list(links), absolute_name="/top")


def paths(*parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=4).map("/".join)


NAMES = paths("a", "b", "c", "d" * 250)
TARGETS = paths("a", "b", "c", "d" * 250, "..", "..", ".", "", "precious")
LINKS = st.tuples(NAMES, st.just(tarfile.SYMTYPE), TARGETS)
OTHERS = st.tuples(NAMES | TARGETS, st.just(b"overwritten")) | st.tuples(
    NAMES | TARGETS, st.sampled_from([tarfile.LNKTYPE, tarfile.DIRTYPE]), TARGETS
)


@settings(max_examples=500)
@given(st.lists(LINKS | LINKS | OTHERS, max_size=8))
def test_no_tree_of_links_reaches_outside(tmp_path_factory, members):
    root = tmp_path_factory.mktemp("unpack")
    (root / "precious").write_text("kept")
    target = root / "out"
    with suppress(UserError):
        archives.unpack(tar_of(root / "a.tgz", *members), target)
    assert sorted(os.listdir(root)) == ["a.tgz", "out", "precious"]
    assert (root / "precious").read_text() == "kept"
    assert (root / "precious").stat().st_nlink == 1
    # The kernel's own answer, for each link that it can follow.
    for name in filter(os.path.exists, (target / name for name in listing(target))):
        descriptor = os.open(name, os.O_PATH)
        assert f"{os.readlink(f'/proc/self/fd/{descriptor}')}/".startswith(f"{target}/")
        os.close(descriptor)


def header_of(kind, size):
    info = tarfile.TarInfo("header")
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


UNPACK_IN_200_MIB = """
import pathlib, resource, sys
from sagedock_contract import archives
resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))
archives.unpack(*map(pathlib.Path, sys.argv[1:]))
"""


@pytest.mark.parametrize("kind", [b"x", b"g", b"L", b"K"])
def test_a_header_that_claims_a_gibibyte_is_refused_unread(tmp_path, kind):
    zeros = gzip.compress(bytes(2**20))
    (tmp_path / "a.tgz").write_bytes(gzip.compress(header_of(kind, 2**30)) + zeros * 1025)
    command = [sys.executable, "-c", UNPACK_IN_200_MIB, tmp_path / "a.tgz", tmp_path / "out"]
    assert "has a header of more than 4 MiB" in subprocess.run(command, **CAPTURED).stderr


def test_headers_count_together_and_towards_the_size_limit(tmp_path, monkeypatch):
    member = header_of(b"x", 2**20) + bytes(2**20) + header_of(tarfile.REGTYPE, 0)
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member) * 200)
    with pytest.raises(UserError, match="128 MiB of names and headers"):
        archives.unpack(tmp_path / "a.tgz", tmp_path / "out")
    monkeypatch.setenv("SAGEDOCK_MAX_UNPACKED_GB", "0.01")
    with pytest.raises(UserError, match=r"more than 0\.01 GB"):
        archives.unpack(tmp_path / "a.tgz", tmp_path / "out")


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    archive = tar_of(tmp_path / "a.tar", ("first", b""), ("second", b""), mode="w")
    archive.write_bytes(archive.read_bytes().replace(b"second", b"sec0nd"))
    with pytest.raises(UserError, match="a header is damaged"):
        archives.unpack(archive, tmp_path / "out")


SPARSE_FIELDS = b"21 GNU.sparse.size=9\n22 GNU.sparse.map=4,3\n9 path=a\n"


@given(damaged(st.just(SPARSE_FIELDS)))
def test_any_extended_header_gives_files_or_a_message(tmp_path_factory, fields):
    root = tmp_path_factory.mktemp("fields")
    blocks = [header_of(b"x", len(fields)), fields, header_of(tarfile.REGTYPE, 3), b"abc"]
    (root / "a.tar").write_bytes(b"".join(block.ljust(512, b"\0") for block in blocks))
    with suppress(UserError):
        archives.unpack(root / "a.tar", root / "out")
        assert all(b"abc" in data for data, _ in filter(None, listing(root / "out").values()))


def needing_a_dictionary_of_1_gib(data, container):
    packed = bytearray(lzma.compress(data, container, preset=0))
    if container == lzma.FORMAT_ALONE:
        packed[1:5] = (1 << 30).to_bytes(4, "little")
    else:
        packed[16] = 36
        packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    return bytes(packed)


@pytest.mark.parametrize(
    ("container", "second"),
    [(lzma.FORMAT_XZ, False), (lzma.FORMAT_ALONE, True), (lzma.FORMAT_XZ, True)],
)
def test_xz_and_lzma_get_no_huge_dictionary(tmp_path, container, second):
    data = tar_of(tmp_path / "a.tar", ("a", b"1"), mode="w").read_bytes()
    first, rest = (lzma.compress(data[:600]), data[600:]) if second else (b"", data)
    (tmp_path / "a.xz").write_bytes(first + needing_a_dictionary_of_1_gib(rest, container))
    with pytest.raises(UserError, match="xz or LZMA"):
        archives.unpack(tmp_path / "a.xz", tmp_path / "out")


def test_xz_unpacks_at_its_highest_level_and_in_several_streams_but_not_in_part(tmp_path):
    content = random.Random(0).randbytes(200_000) + bytes(3_000_000)
    data = tar_of(tmp_path / "a.tar", ("a", content), mode="w").read_bytes()
    packed = lzma.compress(data[:600], preset=9) + bytes(8) + lzma.compress(data[600:], preset=0)
    (tmp_path / "a.xz").write_bytes(packed + bytes(4))
    archives.unpack(tmp_path / "a.xz", tmp_path / "out")
    assert (tmp_path / "out/a").read_bytes() == content
    (tmp_path / "a.xz").write_bytes(packed[:-4])
    with pytest.raises(UserError, match="not a whole"):
        archives.unpack(tmp_path / "a.xz", tmp_path / "out")


@pytest.mark.parametrize(
    ("method", "name"), [(zipfile.ZIP_BZIP2, "bzip2"), (zipfile.ZIP_LZMA, "LZMA")]
)
def test_a_zip_that_memory_cannot_bound_is_refused_unread(tmp_path, method, name):
    with zipfile.ZipFile(path := tmp_path / "a.whl", "w") as zipped:
        zipped.writestr("plain", b"1")
        zipped.writestr("zeros", bytes(1000), method)
    with pytest.raises(UserError, match=name):
        archives.unpack(path, tmp_path / "out")
    assert not os.listdir(tmp_path / "out")
    (listing := tmp_path / "requirements.txt").write_text("./a.whl")
    with pytest.raises(UserError, match=name):
        RequirementsFile(listing, tmp_path).stage(tmp_path / "staged")
    with pytest.raises(UserError, match=name):
        Installer(sys.executable, tmp_path, tmp_path)


def test_the_size_limit_refuses_before_writing(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEDOCK_MAX_UNPACKED_GB", "0.001")
    archive = tar_of(tmp_path / "a.tgz", ("small", b"x"), ("large", bytes(2**21)))
    with pytest.raises(UserError, match=r"more than 0\.001 GB. Raise SAGEDOCK_MAX_UNPACKED_GB"):
        archives.unpack(archive, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["small"]


@pytest.mark.parametrize("names", ["abc", ["a/b/c"]], ids=["files", "implied folders"])
def test_too_many_entries_are_refused(tmp_path, monkeypatch, names):
    monkeypatch.setattr(archives.members, "MAX_MEMBERS", 2)
    archive = tar_of(tmp_path / "a.tgz", *((name, b"") for name in names))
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
