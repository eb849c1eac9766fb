"""What a TargetModel may name."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.storage.stores import FolderStore, model_name
from sagedock_contract.errors import UserError
from support.hosting import write_archive


@given(st.lists(st.sampled_from(["..", ".", "", "a", "a b", "%2e%2e", "\\", "\0", "x.mar"])))
def test_a_target_model_is_refused_or_stays_inside(parts):
    try:
        name = model_name("/".join([*parts, "m.tar.gz"]))
    except UserError:
        assert ".." in parts or "\0" in parts
    else:
        assert (Path("/no/such/store") / name).resolve().is_relative_to("/no/such/store")
        assert model_name(name) == name


def test_links_are_followed_only_inside_the_store(tmp_path):
    root = tmp_path / "store"
    write_archive(root / "v2.tar.gz", {"word": "inside"})
    write_archive(tmp_path / "store-private/m.tar.gz", {"word": "outside"})
    (root / "latest.tar.gz").symlink_to("v2.tar.gz")
    (root / "file.tar.gz").symlink_to(tmp_path / "store-private/m.tar.gz")
    (root / "folder").symlink_to(tmp_path / "store-private")

    FolderStore(root).fetch("latest.tar.gz", tmp_path / "latest")
    assert (tmp_path / "latest/word").read_text() == "inside"
    for name in ("file.tar.gz", "folder/m.tar.gz"):
        with pytest.raises(UserError, match="link out of the store"):
            FolderStore(root).fetch(name, tmp_path / "other")
    assert not (tmp_path / "other").exists()
