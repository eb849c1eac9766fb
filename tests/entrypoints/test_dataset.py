import contextlib
import gzip

import numpy as np
import pytest
from common import arrays, dataset
from common.errors import InputError
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.datasets import idx, npy, npz, picture

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 256, (6, 8, 8), np.uint8), np.array([0, 0, 1, 1, 2, 2], np.uint8)
TEST_X, TEST_Y = RANDOM.integers(0, 256, (3, 8, 8), np.uint8), np.array([0, 1, 2], np.uint8)
COLOUR = RANDOM.integers(0, 256, (6, 8, 10, 3), np.uint8)

TRAIN_IDX = {"train-images-idx3-ubyte": idx(X), "train-labels-idx1-ubyte": idx(Y)}
TEST_IDX = {"t10k-images-idx3-ubyte": idx(TEST_X), "t10k-labels-idx1-ubyte": idx(TEST_Y)}
BOTH_IDX = TRAIN_IDX | TEST_IDX
BOTH_GZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in BOTH_IDX.items()}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def class_folders(images, labels):
    return {f"{label}/{n}.png": picture(images[n]) for n, label in enumerate(labels)}


@pytest.fixture
def load(tmp_path):
    def load(channels, **options):
        for channel, files in channels.items():
            (tmp_path / channel).mkdir()
            for name, content in files.items():
                (tmp_path / channel / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / channel / name).write_bytes(content)
        return dataset.load({name: tmp_path / name for name in channels}, **options)

    return load


def assert_holds(split, images, labels):
    np.testing.assert_array_equal(split.images, images.reshape(*images.shape[:3], -1), strict=True)
    assert split.labels.tolist() == labels.tolist()


LAYOUTS = {
    "idx": {"train": TRAIN_IDX, "test": TEST_IDX},
    "one channel of any name": {"fashion": BOTH_GZIPPED},
    "one folder in both channels": {"training": BOTH_GZIPPED, "testing": BOTH_GZIPPED},
    "torchvision's download": {"train": under("MNIST/raw", BOTH_IDX | BOTH_GZIPPED)},
    "unpacked by a browser": {"train": {f"{name}.gz": data for name, data in BOTH_IDX.items()}},
    "dots in idx names": {"a": {n.replace("-idx", ".idx"): data for n, data in BOTH_IDX.items()}},
    "keras npz": {"a": {"mnist.npz": npz(x_train=X, y_train=Y, x_test=TEST_X, y_test=TEST_Y)}},
    "npz per split": {
        "a": {"train.npz": npz(images=X, labels=Y), "test.npz": npz(images=TEST_X, labels=TEST_Y)}
    },
    "npz in parts": {
        "train": {"0.npz": npz(x=X[:4], y=Y[:4]), "1.npz": npz(x=X[4:], y=Y[4:])},
        "test": {"data.npz": npz(x=TEST_X, y=TEST_Y, ids=np.arange(3))},
    },
    "npy": {
        "Train": {"X.npy": npy(X), "y.npy": npy(Y)},
        "Test": {"test_data.npy": npy(TEST_X), "test_labels.npy": npy(TEST_Y)},
    },
    "class folders": {"train": class_folders(X, Y), "test": class_folders(TEST_X, TEST_Y)},
    "class folders under splits": {
        "a": under("train", class_folders(X, Y)) | under("test", class_folders(TEST_X, TEST_Y))
    },
    "clutter": {
        "train": class_folders(X, Y)
        | {"README.txt": b"", "0/._0.png": b"", ".ipynb_checkpoints/0.png": b""},
        "test": TEST_IDX | {"preview.png": picture(X[0]), "__MACOSX/x.npy": b""},
    },
}


@pytest.mark.parametrize("channels", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_data(load, channels):
    data = load(channels)
    assert_holds(data.train, X, Y)
    assert list(data.held_out) == ["test"]
    assert_holds(data.held_out["test"], TEST_X, TEST_Y)
    assert data.classes == ["0", "1", "2"]


def test_held_out_data_is_optional(load):
    assert load({"train": TRAIN_IDX}).held_out == {}


def test_validation_channel_takes_test_files(load):
    data = load({"train": TRAIN_IDX, "validation": BOTH_IDX})
    assert list(data.held_out) == ["validation"]
    assert_holds(data.held_out["validation"], TEST_X, TEST_Y)


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        (X.reshape(6, 64), Y[:, None], X),
        (X[:, None], np.eye(3)[Y], X),
        (X / 255, Y.astype(float), X),
        (X.astype(">i4"), Y, X),
        (COLOUR, Y, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), Y, COLOUR),
    ],
    ids=["flat", "one-hot", "fractions", "big-endian", "colour", "channels first"],
)
def test_array_conventions(load, images, labels, expected):
    assert_holds(load({"train": {"a.npz": npz(x=images, y=labels)}}).train, expected, Y)


@pytest.mark.parametrize(
    ("labels", "given", "classes", "indices"),
    [
        (["dog", "cat", "é"], None, ["cat", "dog", "é"], [1, 0, 2]),
        ([b"dog", b"cat", b"dog"], None, ["cat", "dog"], [1, 0, 1]),
        (["10", "9", "10"], None, ["9", "10"], [1, 0, 1]),
        ([1, 3, 1], None, ["0", "1", "2", "3"], [1, 3, 1]),
        ([1, 0, 1], ["no", "yes"], ["no", "yes"], [1, 0, 1]),
        (["a", "b", "a"], ["b", "a"], ["b", "a"], [1, 0, 1]),
    ],
)
def test_class_names(load, labels, given, classes, indices):
    data = load({"train": {"a.npz": npz(x=TEST_X, y=labels)}}, classes=given)
    assert (data.classes, data.train.labels.tolist()) == (classes, indices)


@pytest.mark.parametrize(("image_size", "shape"), [(None, (64, 50, 3)), (16, (16, 16, 3))])
def test_mixed_pictures_get_one_shape(load, image_size, shape):
    files = {
        "grey/a.png": picture(np.full((9, 9), 100 * 257, np.uint16)),
        "red/b.JPG": picture(np.full((300, 50, 3), (255, 0, 0), np.uint8), "JPEG"),
    }
    data = load({"train": files}, image_size=image_size)
    assert data.shape == shape
    np.testing.assert_allclose(data.train.images[:, 0, 0], [[100] * 3, [255, 0, 0]], atol=2)


def test_photographs_are_turned_upright(load):
    exif = Image.Exif()
    exif[0x0112] = 3  # Orientation: upside down.
    files = {"a/0.png": picture(X[0, ::-1, ::-1], exif=exif), "b/1.png": picture(X[1])}
    assert_holds(load({"train": files}).train, X[:2], np.array([0, 1]))


BAD_FILES = {
    "empty channel": ({}, "train holds no images.*Supply IDX"),
    "other format": ({"a.parquet": b""}, "files: a.parquet.*Supply IDX"),
    "only test images": (TEST_IDX, "train holds only test images. Add"),
    "no labels": ({"x.npy": npy(X)}, "x.npy has no labels. Add"),
    "unclear names": ({"a.npz": npz(arr_0=X, arr_1=Y)}, r"a.npz\[arr_0\] does not say.*Put"),
    "rival names": ({"a.npz": npz(x=X, images=X, y=Y)}, r"\[x\] and .*\[images\].*Remove"),
    "cut idx": ({"images-idx3-ubyte": idx(X)[:-1]}, "ubyte: .*400 bytes but there are 399. Copy"),
    "cut gzip": ({"images.idx.gz": gzip.compress(idx(X))[:40]}, "idx.gz: .*Copy it again"),
    "cut npz": ({"a.npz": npz(x=X, y=Y)[:99]}, "a.npz: .*Copy it again"),
    "error page": ({"images.idx.gz": b"<ht" * 999}, "idx.gz: this is not an IDX.*Replace"),
    "pickle": ({"x.npy": npy(np.array([{}]))}, "x.npy: .*dtype is not object"),
    "label count": ({"a.npz": npz(x=X, y=Y[:5])}, r"a.npz\[y\]: .*fit 6 images. Give"),
    "negative label": ({"a.npz": npz(x=X, y=Y - 1.0)}, r"a.npz\[y\]: .*Use whole numbers"),
    "normalised": ({"a.npz": npz(x=X - 128.0, y=Y)}, r"a.npz\[x\]: .*from -128.*Use 0 to 255"),
    "nan": ({"a.npz": npz(x=X * np.nan, y=Y)}, r"a.npz\[x\]: .*nan.*Use 0 to 255"),
    "no rows": ({"a.npz": npz(x=X[:0], y=Y[:0])}, r"a.npz\[x\]: there are no pixels"),
    "not images": ({"a.npz": npz(x=Y, y=Y)}, r"a.npz\[x\]: .*not a stack of images. Use"),
    "other test size": (
        {"a.npz": npz(x_train=X, y_train=Y, x_test=COLOUR, y_test=Y)},
        r"a.npz\[x_test\]: .*images of 8x8x1. Use",
    ),
    "unknown test class": (
        {"a.npz": npz(x_train=X, y_train=Y, x_test=X, y_test=Y + 1)},
        r"a.npz\[y_test\]: label 3 is not among the 3 classes. Add",
    ),
    "one class": ({"all/0.png": picture(X[0])}, "all: .*class 'all'. Supply at least two"),
    "loose picture": ({"0.png": picture(X[0])}, "0.png has no class. Move"),
    "not a picture": ({"a/0.png": b"text"}, "0.png: .*Save it as PNG"),
    "cut picture": ({"a/0.png": picture(X[0])[:70]}, "0.png: .*damaged.*Save it again"),
}


@pytest.mark.parametrize(("files", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_data_names_file_cause_and_fix(load, files, message):
    with pytest.raises(InputError, match=message):
        load({"train": files})


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ({}, "Add a channel named train"),
        ({"train": TRAIN_IDX, "tset": TEST_IDX}, "cannot use channel 'tset'"),
        ({"train": TRAIN_IDX, "training": TRAIN_IDX}, "cannot use channel 'training'"),
        ({"train": TRAIN_IDX, "test": TRAIN_IDX}, "holds only training images"),
    ],
)
def test_bad_channels(load, channels, message):
    with pytest.raises(InputError, match=message):
        load(channels)


def test_pipe_mode_is_refused(tmp_path):
    with pytest.raises(InputError, match="File or FastFile mode"):
        dataset.load({"train": tmp_path / "train"})


def test_image_size_is_not_ignored_for_arrays(load):
    with pytest.raises(InputError, match="Leave out image_size"):
        load({"train": TRAIN_IDX}, image_size=16)


@given(
    content=st.sampled_from([idx(X), gzip.compress(idx(X), mtime=0), npy(X), npz(x=X)]),
    changes=st.dictionaries(st.integers(-80, 128), st.integers(0, 255), min_size=1, max_size=4),
)
def test_damaged_files_never_crash_the_reader(tmp_path_factory, content, changes):
    damaged = bytearray(content)
    for position, value in changes.items():
        damaged[position] = value
    file = tmp_path_factory.getbasetemp() / "damaged"
    file.write_bytes(damaged)
    with contextlib.suppress(InputError):
        assert all(isinstance(array, np.ndarray) for array in arrays.read_file(file).values())
