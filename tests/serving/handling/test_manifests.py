import contextlib
import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract.artifacts import MANIFEST
from sagedock_contract.errors import UserError
from sagedock_serving.handling.artifact import open_artifact
from sagedock_serving.settings import Settings
from support.files import write_tree
from support.fuzzing import damaged, pieces

ENTRIES = ["handler", "serializedFile", "modelFile", "requirementsFile", "configFile"]
NAMES = pieces("needs.txt", "MAR-INF", "..", *"/.:\0\n\ud800", "\xe9" * 130, "a/" * 1000)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | NAMES,
    lambda values: st.lists(values) | st.dictionaries(st.just("model"), values),
    max_leaves=3,
)
MODELS = st.dictionaries(st.sampled_from(ENTRIES), NAMES | VALUES, max_size=2)
DOCUMENTS = (MODELS.map(lambda model: {"model": model}) | VALUES).map(json.dumps).map(str.encode)


def opened(folder):
    return open_artifact(folder, folder.with_name("scratch"), Settings.from_environment())


@pytest.mark.parametrize("name", ["\0", "\ud800", "\xe9" * 130], ids=["nul", "surrogate", "long"])
def test_a_name_that_no_file_can_have_is_refused(tmp_path, name):
    document = json.dumps({"model": {"requirementsFile": name}})
    with pytest.raises(UserError, match=r"requirementsFile.* must be a file name"):
        opened(write_tree(tmp_path / "model", {MANIFEST: document}))


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_a_manifest_that_is_no_file_is_not_read(tmp_path, make):
    (tmp_path / MANIFEST).parent.mkdir()
    make(tmp_path / MANIFEST)
    with pytest.raises(UserError, match="is not a file"):
        opened(tmp_path)


@given(DOCUMENTS | damaged(DOCUMENTS))
def test_any_manifest_gives_usable_names_or_says_what_is_wrong(document):
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_tree(Path(scratch, "model"), {MANIFEST: document, "needs.txt": "numpy"})
        try:
            artifact = opened(folder)
        except UserError as error:
            message = str(error)
        else:
            for entry in ENTRIES:
                # Any other error means that the system cannot take it for a name.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    (folder / artifact.manifest_entry(entry)).stat()
            if artifact.manifest_entry("requirementsFile"):
                assert (artifact.requirements_folder / "requirements.txt").read_text() == "numpy"
            return
    assert "manifest" in message.lower()
    assert message.isprintable()
