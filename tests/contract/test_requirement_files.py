import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagedock.images.building.baking import _copy
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile, pins
from support.files import write_tree

FILES = {
    "requirements.txt": "-r more/extra.txt\n-e ./lib[fast]\nwheels/a.whl ; os_name == 'posix'\n",
    "more/extra.txt": "-c pins.txt\n--find-links=../links\nnamed @ file:other\n",
    "more/pins.txt": "six==1",
    "lib/setup.py": "",
    "other/setup.py": "",
    "wheels/a.whl": "",
    "links/b.whl": "",
}


def read(folder, files):
    return RequirementsFile(write_tree(folder, files) / "requirements.txt", folder)


@pytest.mark.parametrize("name", FILES)
def test_the_fingerprint_covers_all_that_is_referred_to(tmp_path, name):
    changed = FILES | {name: FILES[name] + "\nmore"}
    assert read(tmp_path / "a", FILES).fingerprint() != read(tmp_path / "b", changed).fingerprint()


def test_the_fingerprint_ignores_the_folder_and_unrelated_files(tmp_path):
    other = FILES | {"weights.pt": "1", "lib/__pycache__/x.pyc": ""}
    assert read(tmp_path / "a", FILES).fingerprint() == read(tmp_path / "b", other).fingerprint()


@pytest.mark.parametrize("link", ["lib/shared", "lib/deep/er/shared"])
def test_the_fingerprint_sees_an_edit_behind_a_linked_folder(tmp_path, link):
    outside = write_tree(tmp_path / "outside", {"inner/a.py": "1"})
    listing = read(tmp_path / "code", FILES | {"lib/deep/er/x": ""})
    (tmp_path / "code" / link).symlink_to(outside)
    (outside / "loop").symlink_to(tmp_path / "code/lib")
    (outside / "up").symlink_to(tmp_path)
    before = listing.fingerprint()
    write_tree(tmp_path, {"unrelated": ""})
    assert listing.fingerprint() == before
    write_tree(outside, {"inner/a.py": "2"})
    assert listing.fingerprint() != before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = "# pins\r\n\r\nsix==1 \\\r\n --hash=sha256:0  # why\r\n"
    saved = read(tmp_path / "a", {"requirements.txt": text.encode(encoding)})
    clean = read(tmp_path / "b", {"requirements.txt": "six==1  --hash=sha256:0"})
    assert saved.fingerprint() == clean.fingerprint()


def test_a_file_that_includes_itself_is_refused(tmp_path):
    with pytest.raises(UserError, match="includes itself"):
        read(tmp_path, {"requirements.txt": "-r b.txt", "b.txt": "-r requirements.txt"})


@given(
    st.text(alphabet="abc-re =<>[];@,\0é", min_size=1).filter(
        lambda t: t.strip() and "\0" not in t[:2]
    )
)
def test_a_line_that_names_nothing_local_reaches_pip_unchanged(tmp_path_factory, line):
    folder = tmp_path_factory.mktemp("code")
    staged = read(folder, {"requirements.txt": line.encode()}).stage(folder / "staged", folder)
    assert staged.read_text("utf-8-sig") == line.strip() + "\n"


def test_a_copy_of_its_paths_below_another_root_is_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("LINKS", f"{tmp_path}/host/links")
    listing = f"-f ${{LINKS}}\n-r {tmp_path}/host/more/pins.txt\n{FILES['requirements.txt']}"
    original = read(tmp_path / "host", FILES | {"requirements.txt": listing, "links/README": ""})
    root = tmp_path / "root"
    _copy(list(original.local_paths()), root)
    shutil.rmtree(tmp_path / "host")
    folder = root / tmp_path.relative_to("/") / "host"
    copy = RequirementsFile(folder / "requirements.txt", folder, root)
    write_tree(tmp_path / "host", FILES | {"links/README": ""})
    assert (copy.fingerprint(), copy.variables()) == (original.fingerprint(), {"LINKS"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My_Lib", False),
        ("my-lib[all]>=1  # ==2", False),
        ("my-lib==1.*", False),
        ("my-lib ; python_version != '2.7'", False),
        ("my-lib==1 ; python_version == '2.7'\nmy.lib", False),
        ("my-lib @ git+https://code.example/lib", False),
        (f"-e my-lib @ git+https://code.example/lib@{'a' * 40}", True),
        ("my-lib==1.0 \\\n  --hash=sha256:00", True),
        ("my-lib (>=1, ==1.2)", True),
        ("my-lib\n-c pins.txt", True),
        ("--pre\ngit+https://code.example/my-lib\nmy-lib=1", None),
    ],
)
def test_what_is_pinned(tmp_path, text, expected):
    write_tree(tmp_path, {"requirements.txt": text, "pins.txt": "my-lib==1.0"})
    lines = RequirementsFile(tmp_path / "requirements.txt", tmp_path).remote_lines()
    assert pins(lines) == ({} if expected is None else {"my-lib": expected})


@settings(derandomize=True)
@given(st.lists(st.sampled_from([*"a1-.=<[]@;'( ", "==", "~=", "extra", "os_name", " in "])))
def test_any_line_is_read_or_passed_over(pieces):
    assert len(pins(["".join(pieces)])) <= 1
