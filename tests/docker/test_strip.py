import ctypes
import os
import shutil
import subprocess

import pytest

from recipe.strip import strip_folder
from support.needs import need

pytestmark = pytest.mark.rarely_changed

# Debug information for these makes the library large enough to be tried.
SOURCE = "int answer(void) { return 42; }\n" + "".join(
    f"struct {{ int field_{number}_{'x' * 200}; }} value_{number};\n" for number in range(1500)
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need(shutil.which("gcc") and shutil.which("strip"), "needs gcc and binutils")
    path = tmp_path_factory.mktemp("library") / "library.so"
    subprocess.run(
        ["gcc", "-g", "-shared", "-xc", "-", "-o", path], input=SOURCE.encode(), check=True
    )
    return path


def test_a_library_shrinks_and_still_works_and_other_files_stay(library, tmp_path):
    (tmp_path / "nvidia").mkdir()
    ours = shutil.copy(library, tmp_path)
    for name in ("nvidia/libcublas.so.12", "libmkl_core.so.3"):
        shutil.copy(library, tmp_path / name)
    (tmp_path / "broken.so").write_bytes(library.read_bytes()[:6] + bytes(1 << 20))
    (tmp_path / "link.so").symlink_to("library.so")
    others = [path for path in tmp_path.rglob("*.so*") if "library" not in path.resolve().name]
    before = [path.read_bytes() for path in others]

    assert strip_folder(tmp_path) == library.stat().st_size - os.path.getsize(ours) > 200_000
    assert ctypes.CDLL(str(tmp_path / "link.so")).answer() == 42
    assert [path.read_bytes() for path in others] == before
    assert len(before) == 3
    assert not list(tmp_path.rglob("*.stripped"))


def test_a_file_that_strip_damages_is_kept_as_it_was(library, tmp_path, monkeypatch):
    damaging = tmp_path / "strip"
    damaging.write_text(f'#!/bin/sh\nexec {shutil.which("strip")} --remove-section=.text "$@"\n')
    damaging.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    shutil.copy(library, tmp_path)
    assert strip_folder(tmp_path) == 0
    assert (tmp_path / library.name).read_bytes() == library.read_bytes()
