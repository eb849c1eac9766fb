import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from common import checkpoints, hyperparameters, job
from common.dataset import Dataset, Split
from common.errors import InputError
from common.loop import Cluster, Loop
from common.schedule import Schedule

ENTRYPOINTS = Path(__file__).parents[2] / "entrypoints"


def parse(*arguments):
    return hyperparameters.Parser(epochs=2, learning_rate=0.1, units=8).parse_args(arguments)


def test_programs_import_nothing_of_sagedock():
    imports = {
        module
        for file in ENTRYPOINTS.rglob("*.py")
        # XGBoost's algorithm mode is a part of the image, and no example to copy.
        if file.parent.name != "xgboost"
        for module in re.findall(r"^\s*(?:from|import) (\w+)", file.read_text(), re.MULTILINE)
    }
    assert "torch" in imports
    assert not [module for module in imports if module.startswith("sagedock")]


def test_programs_share_only_the_common_folder():
    links = {path for path in ENTRYPOINTS.glob("*/*/*") if path.is_symlink()}
    assert {link.resolve() for link in links} == {ENTRYPOINTS.resolve() / "common"}


@pytest.mark.parametrize("separator", "-_")
def test_hyperparameters_take_either_spelling(separator):
    settings = parse(f"--batch{separator}size", "64.0", f"--learning{separator}rate", "1e-3")
    assert (settings.batch_size, settings.learning_rate, settings.epochs) == (64, 0.001, 2)


@pytest.mark.parametrize("text", ['["cat", "big dog"]', "cat, big dog"])
def test_classes_as_a_list_or_as_text(text):
    assert parse("--classes", text).classes == ["cat", "big dog"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("epoch", "3", "unrecognized.*--epoch 3. The hyperparameters are: epochs, batch_size"),
        ("epochs", "0", "--epochs: '0' is not a whole number above 0"),
        ("epochs", "1.5", "not a whole number"),
        ("learning_rate", "nan", "not a number above 0"),
        ("seed", "x", "not a whole number from 0"),
        ("classes", "a,a", "a name of its own"),
        ("classes", "[a", "write a list as JSON"),
    ],
)
def test_bad_hyperparameters(name, value, message):
    with pytest.raises(InputError, match=message):
        parse(f"--{name}", value)


def test_each_epoch_has_its_own_order_without_repeats():
    schedule = Schedule(parse("--batch_size", "4"), image_count=22, process_count=1)
    first, second = np.array([schedule.batch(step) for step in range(10)]).reshape(2, 20)
    assert len(np.unique(first)) == len(np.unique(second)) == 20
    assert first.tolist() != second.tolist()


def test_a_batch_is_no_larger_than_the_data():
    assert Schedule(parse(), image_count=5, process_count=1).batch(0).shape == (5,)


def test_every_process_needs_an_image():
    with pytest.raises(InputError, match="Raise batch_size"):
        Schedule(parse("--batch_size", "1"), image_count=9, process_count=2)


def test_a_checkpoint_is_replaced_only_when_whole(tmp_path):
    file = tmp_path / "checkpoint"
    file.write_bytes(b"old")
    with checkpoints.replacing(file) as stream:
        stream.write(b"new")
        stream.flush()
        assert file.read_bytes() == b"old"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {file: b"new"}


def test_checkpoint_folder_follows_the_platforms_config(tmp_path, monkeypatch):
    monkeypatch.setenv("SM_INPUT_DIR", str(tmp_path / "input"))
    assert job.checkpoint_dir() == tmp_path / "checkpoints"
    (tmp_path / "input/config").mkdir(parents=True)
    config = json.dumps({"LocalPath": str(tmp_path / "elsewhere")})
    (tmp_path / "input/config/checkpointconfig.json").write_text(config)
    assert job.checkpoint_dir() == tmp_path / "elsewhere"


def test_code_channels_are_not_data(monkeypatch):
    monkeypatch.setenv("SM_CHANNELS", '["code", "my-images", "sm_drivers"]')
    monkeypatch.setenv("SM_CHANNEL_MY-IMAGES", "/data")
    assert job.channels() == {"my-images": Path("/data")}


def numbered_images(count):
    images = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1)
    return Dataset(Split(images, np.arange(count) % 2), {}, ["even", "odd"])


def test_validation_images_are_not_trained_on():
    data = numbered_images(100).with_validation(0.2)
    train, validation = data.train, data.held_out["validation"]
    assert len(validation) == 20
    assert sorted([*train.images.ravel(), *validation.images.ravel()]) == list(range(100))
    assert (validation.images.ravel() % 2 == validation.labels).all()
    assert data.with_validation(0.5) is data


class Recorder:
    """A learner that only notes which images it is given."""

    device_name = "paper"
    checkpoint_name = "checkpoint"

    def __init__(self):
        self.seen = []

    def learn(self, share, weight, learning_rate):
        self.seen += share.images.ravel().tolist()
        return np.zeros((len(share), 2))

    def write_checkpoint(self, stream, progress):
        checkpoints.write_npz(stream, progress, {})


def run_rank(rank, size):
    learner, cluster = Recorder(), Cluster(rank, size, lambda value: [value] * size)
    settings = parse("--epochs", "1", "--batch_size", "10")
    Loop(learner, numbered_images(100), settings, cluster).run(SimpleNamespace(received=False))
    return learner.seen


def test_ranks_divide_each_epoch_between_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SM_INPUT_DIR", str(tmp_path / "input"))
    seen = [image for rank in (2, 1, 0) for image in run_rank(rank, 3)]
    assert sorted(seen) == list(range(100))


def test_hosts_that_would_each_train_alone_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SM_INPUT_DIR", str(tmp_path / "input"))
    monkeypatch.setenv("SM_HOSTS", '["algo-1", "algo-2"]')
    with pytest.raises(InputError, match="Choose the mpi distribution"):
        run_rank(0, 1)
