import bz2
import gzip
import lzma
import pickle
import random
import zlib

import pytest

from sagedock.images.catalogue import rows
from sagedock.images.versions import stand_in
from sagedock_contract import model_versions
from sagedock_contract.errors import UserError
from sagedock_contract.model_versions import SKLEARN, XGBOOST, Writer, advice, writers_of
from sagedock_contract.runtime import sklearn_versions
from support.containers import CHECKOUT

TREE = (CHECKOUT / "tests/compat/pickles/tree.joblib").read_bytes()
COMPRESSIONS = [bytes, gzip.compress, bz2.compress, lzma.compress, zlib.compress]


@pytest.mark.parametrize("compress", COMPRESSIONS)
def test_the_version_is_found_wherever_a_pickle_has_it(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(model_versions, "_PIECE_BYTES", 64)
    draw, path = random.Random(0), tmp_path / "model"
    for _ in range(60):
        version = draw.choice(["0.23.2", "1.2.1", "1.10.0", "1.6.dev0"])
        state = {str(n): draw.randbytes(3) for n in range(draw.randrange(300))}
        protocol = draw.randint(2, 5)
        path.write_bytes(compress(pickle.dumps(state | {"_sklearn_version": version}, protocol)))
        assert writers_of(path) == [(SKLEARN, version)]
        path.write_bytes(compress(pickle.dumps(state, protocol))[: draw.randrange(999)])
        assert writers_of(path) == []
    path.write_bytes(compress(TREE))
    assert writers_of(path) == [(SKLEARN, "1.2.1")]


def test_scraps_of_models_raise_nothing(tmp_path):
    draw, path = random.Random(0), tmp_path / "model"
    scraps = [b"\x80", b"x", b'{"learner', b"xgboost.core", b"\0" * 7, b"\0" * 70, b"reg:gamma\6"]
    scraps += [b"gbtree", b'},"version":[', b"1,", b"4]}", b"_sklearn_version\x8c", b"\5", b"BZh"]
    for _ in range(2000):
        path.write_bytes(b"".join(draw.choices(scraps, k=draw.randrange(30))))
        assert all(each.library in (SKLEARN, XGBOOST) for each in writers_of(path))


@pytest.mark.parametrize(
    ("writers", "tag", "row"),
    [
        ({SKLEARN: "0.23.2"}, "0.23-1", "1.0"),
        ({SKLEARN: "0.24.1", XGBOOST: "1.5.2"}, "1.0-1", "1.0"),
        ({XGBOOST: "1.7.4", SKLEARN: "1.2.1"}, "1.2-1", "1.2"),
        ({SKLEARN: "1.0"}, "1.0-1", "1.0"),
        ({SKLEARN: "1.4.2"}, "1.4-2", "1.4"),
        ({XGBOOST: "0.90"}, "0.90-2", "1.0"),
        ({XGBOOST: "1.2"}, "1.2-2", "1.0"),
        ({XGBOOST: "1.6.2"}, "1.7-1", "1.0"),
        ({XGBOOST: "2.1.4"}, "3.0-5", "1.4"),
    ],
)
def test_the_advice_names_a_version_that_chooses_the_fitting_row(writers, tag, row):
    found = advice([Writer(*each) for each in writers.items()], rows(), "tabular")
    assert found.endswith(f"--framework-version {tag}.")
    assert stand_in("tabular", "inference", "cpu", tag).image.row.version == row


@pytest.mark.parametrize(
    "writers",
    [
        {SKLEARN: "0.20.0"},
        {SKLEARN: "1.2.2"},
        {SKLEARN: "1.5.2"},
        {XGBOOST: "99.0.0"},
        {SKLEARN: "1.2.1", XGBOOST: "3.0.5"},
    ],
)
def test_the_advice_says_when_no_row_fits(writers):
    assert advice([Writer(*each) for each in writers.items()], rows(), "tabular").startswith("No ")


@pytest.mark.parametrize("row", rows(), ids=lambda row: f"{row.framework}-{row.tag}")
def test_a_rows_scikit_learn_is_known_without_its_lock(row):
    first = row.base or row
    lock = (CHECKOUT / f"docker/{first.framework}/{first.tag}.pypi.txt").read_text()
    assert f"\nscikit-learn=={model_versions.version_in(row, SKLEARN, rows())} " in lock


@pytest.mark.parametrize(
    ("framework", "row", "saved", "fix", "pin"),
    [
        ("pytorch", "cpu", "1.3.2", "--framework pytorch --framework-version 2.1.", "txt."),
        ("pytorch", "cpu", "1.2.1", "of pytorch loads", "txt and use --framework-version 2.1."),
        ("pytorch", "2.1-cpu", "1.2.1", "of pytorch loads", "txt."),
        ("pytorch", "2.1-cpu", "1.10.0", "The current images", None),
        ("pytorch", "2.1-cpu", "1.8.0", "of pytorch loads", "txt and use the current images."),
        ("pytorch", "1.13-cpu", "1.0.1", "of pytorch loads", None),
        ("chainer", "cpu", "1.2.1", "of chainer loads", None),
        ("tabular", "cpu", "1.0.1", "--framework-version 1.0-1.", None),
        ("tabular", "cpu", "1.2.1", "--framework-version 1.2-1.", None),
        ("tabular", "1.4-cpu", "1.1.3", "of tabular loads", "txt and use --framework-version 1.2."),
    ],
)
def test_a_refusal_offers_only_what_works_in_its_framework(
    monkeypatch, framework, row, saved, fix, pin
):
    monkeypatch.setenv("SAGEDOCK_FRAMEWORK", framework)
    monkeypatch.setenv("SAGEDOCK_ROW", row)
    with pytest.raises(UserError) as refused:
        sklearn_versions.refuse("It", saved, "9.9")
    message = str(refused.value)
    assert fix in message
    assert f"=={saved} in requirements.{pin}" in message if pin else "==" not in message
