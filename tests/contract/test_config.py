import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract import config
from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import Hyperparameter, to_arguments
from sagedock_contract.paths import Layout
from support.containers import CHECKOUT
from support.files import write_tree

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def read(folder, **files):
    write_tree(folder / "input/config", {f"{name}.json": text for name, text in files.items()})
    return config.read_config(Layout(folder))


@pytest.mark.parametrize(
    ("value", "argument"),
    [
        ("adam", "adam"),
        (5, "5"),
        (True, "True"),
        (["a", None], '["a", null]'),
        ({"a": 1}, '{"a": 1}'),
    ],
)
def test_every_client_gives_the_same_argument(value, argument):
    framework_estimator, generic_estimator = json.dumps(value), str(value)
    model_trainer = value if isinstance(value, str) else json.dumps(value)
    for stored in (framework_estimator, generic_estimator, model_trainer):
        assert Hyperparameter.decode(stored).text == argument


@pytest.mark.parametrize(
    "text",
    ["1.10", "1e-3", "007", "NaN", "None", "(1, 2)", "['a','b']", "{1}", "[" * 5000, "9" * 5000],
    ids=lambda text: text[:10],
)
def test_bare_text_keeps_its_spelling(text):
    assert Hyperparameter.decode(text).text == text


@given(st.text())
def test_quoted_text_is_never_reinterpreted(text):
    assert Hyperparameter.decode(json.dumps(text)) == Hyperparameter(text, text)


def test_arguments_are_sorted_and_leave_out_reserved_names():
    stored = {"lr": "1", "k": "null", "sagemaker_region": "x", "_tuning_objective_metric": "y"}
    decoded = {name: Hyperparameter.decode(text) for name, text in stored.items()}
    assert to_arguments(decoded) == ["-k", "", "--lr", "1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_typed_file_is_read_in_any_unicode_encoding(tmp_path, encoding):
    text = '\r\n{"a": 1.10,\r\n "b": true, "c": [1, "é"], "d": 1e-3}\r\n\r\n'
    job = read(tmp_path, hyperparameters=text.encode(encoding))
    texts = [given.text for given in job.hyperparameters.values()]
    assert texts == ["1.10", "True", '[1, "é"]', "1e-3"]


@pytest.mark.parametrize("text", [b"", b"\xef\xbb\xbf\r\n", b"{}"])
def test_blank_files_give_one_host_and_the_channels_on_disk(tmp_path, text):
    write_tree(tmp_path / "input/data", {"train/a": "", "lost+found/a": "", "loose.csv": ""})
    os.mkfifo(tmp_path / "input/data/stream_0")
    job = read(tmp_path, hyperparameters=text, resourceconfig=text, inputdataconfig=text)
    assert (job.resources.hosts, job.resources.current_host) == (("algo-1",), "algo-1")
    modes = {name: channel["TrainingInputMode"] for name, channel in job.channels.items()}
    assert modes == {"train": "File", "stream": "Pipe"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("hyperparameters", '{\n"a": 1,\n}', "not JSON at line"),
        ("hyperparameters", "[1]", "one JSON object"),
        ("hyperparameters", '{"a": 1, "a": 2}', "'a' two different values"),
        ("hyperparameters", b'{"a": "\xe9"}', "Save it as UTF-8"),
        ("hyperparameters", '{"a=b": 1}', "cannot name a hyperparameter"),
        ("hyperparameters", r'{"a": "\u0000"}', "holds a NUL"),
        ("hyperparameters", '{"a": ' + "[" * 40 + "]" * 40 + "}", "32 levels"),
        ("hyperparameters", '{"a": ' + "[" * 100_000, "32 levels"),
        ("hyperparameters", json.dumps({"a": "x" * 2**20}), "larger than 1 MiB"),
        ("resourceconfig", '{"hosts": "algo-1"}', '"hosts" must list'),
        ("resourceconfig", '{"hosts": ["a", "a"]}', '"hosts" must list'),
        ("resourceconfig", '{"hosts": ["a,b"]}', '"hosts" must list'),
        ("resourceconfig", '{"hosts": ["a", "b"]}', '"current_host" must be one of: a, b'),
        ("resourceconfig", '{"instance_groups": [{}]}', "instance_group_name"),
        ("inputdataconfig", '{"../up": {}}', "cannot name a channel"),
        ("inputdataconfig", '{"a": {"TrainingInputMode": "Tape"}}', "File, FastFile, Pipe"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, **{name: text})


@given(
    st.sampled_from(["hyperparameters", "resourceconfig", "inputdataconfig"]),
    st.dictionaries(
        st.sampled_from(["hosts", "current_host", "instance_groups"]) | st.text(), JSON
    ).map(lambda content: json.dumps(content).encode())
    | st.binary(),
)
def test_any_file_is_read_or_explained(tmp_path_factory, name, data):
    try:
        job = read(tmp_path_factory.mktemp("job"), **{name: data})
    except UserError:
        return
    assert job.resources.current_host in job.resources.hosts
    assert "\0" not in "".join(to_arguments(job.hyperparameters))


def test_it_needs_only_the_standard_library():
    command = [sys.executable, "-S", "-c", "import sagedock_contract.config"]
    subprocess.run(command, env={"PYTHONPATH": str(CHECKOUT / "contract")}, check=True)
