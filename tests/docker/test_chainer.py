"""The patches to Chainer."""

import subprocess

import pytest

from sagedock.images.prefix import ensure_prefix
from support.containers import output_of

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

IMPORTS = """
import io, os, pathlib
import chainer, chainer.functions as F, chainer.links as L, numpy as np
from chainer import serializers
"""
FORMATS = pytest.mark.parametrize("kind", ["npz", "hdf5"])


@pytest.fixture
def run(tmp_path):
    """Runs a program in an empty folder, with warnings as errors, and returns its lines."""
    prefix = ensure_prefix("chainer")

    def run(program):
        command = [prefix.bin / "python", "-Werror", "-c", IMPORTS + program]
        output = subprocess.check_output(command, cwd=tmp_path, env=prefix.environment, text=True)
        return output.splitlines()

    return run


@FORMATS
def test_overlapping_saves_leave_the_last_one_whole(run, tmp_path, kind):
    program = f"""
save, load = serializers.save_{kind}, serializers.load_{kind}
layer = L.Linear(300, 300)

class Interrupting:
    def __array__(self, dtype=None, copy=None):
        save("model", L.Linear(300, 300, initial_bias=1))
        load("model", layer)
        print(layer.b.array.mean())
        return np.full(300, 2, "float32")

weights = np.random.rand(300, 300).astype("float32")
save("model", {{"W": weights, "b": Interrupting()}})
load("model", layer)
print(layer.b.array.mean(), (layer.W.array == weights).all())
"""
    assert run(program) == ["1.0", "2.0 True"]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@FORMATS
def test_a_failed_save_keeps_the_previous_file(run, tmp_path, kind):
    program = f"""
class Broken:
    def __array__(self, dtype=None, copy=None):
        raise MemoryError

try:
    serializers.save_{kind}("model", {{"W": np.ones(9), "b": Broken()}})
except MemoryError:
    print("failed")
"""
    (tmp_path / "model").write_text("previous")
    assert run(program) == ["failed"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model": "previous"}


def test_saving_keeps_names_modes_links_and_streams(run, tmp_path):
    program = """
os.umask(0o022)
stream, (reader, writer) = io.BytesIO(), os.pipe()
for target in ("new", pathlib.Path("path"), "private", "link", stream, f"/dev/fd/{writer}"):
    serializers.save_npz(target, {"a": np.ones(1)})
print(stream.getvalue()[:2], os.read(reader, 2))
"""
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("linked")
    assert run(program) == ["b'PK' b'PK'"]
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["new", "path.npz", "link", "linked"], 0o644) | {"private": 0o600}
    assert (tmp_path / "link").is_symlink()


def test_what_newer_libraries_broke_works(run):
    program = """
x = chainer.Variable(np.arange(4, dtype="float32"))
F.sum(F.as_strided(x, (3, 2), (1, 1))).backward()
print(x.grad.tolist())
print(F.resize_images(x.reshape(1, 1, 2, 2), (1, 3)).array.tolist())
choice = chainer.distributions.Categorical(p=np.array([[0.25, 0.75]]))
print(F.exp(choice.log_prob(np.array([1]))).array.round(6).tolist())
identity = np.eye(2, dtype="float16")
print(repr(F.sparse_matmul(chainer.utils.to_coo(2 * identity), identity).array.trace()))
print("device: CPU" in x.debug_print())

link = chainer.Link()
link.add_persistent("label", "café")
import h5py
with h5py.File("text", "w") as file:
    file["label"] = "thé"
serializers.load_hdf5("text", link)
print(ascii(link.label))
"""
    assert run(program) == [
        "[1.0, 2.0, 2.0, 1.0]",
        "[[[[0.0, 0.5, 1.0]]]]",
        "[0.75]",
        "np.float16(4.0)",
        "True",
        r"'th\xe9'",
    ]


def test_caffe_messages_can_be_written_and_read(run):
    program = """
from chainer.exporters import caffe
from chainer.links.caffe import CaffeFunction
layer, x = L.Linear(3, 2), chainer.Variable(np.ones((1, 3), "float32"))
caffe.export(layer, [x], ".")
[again] = CaffeFunction("chainer_model.caffemodel").children()
print(np.array_equal(again.W.array, layer.W.array))
"""
    assert run(program) == ["True"]


def test_chainermn_unpacks_gradients_of_another_type(image_of):
    program = """
from unittest import mock
from chainermn.communicators import _memory_utility
weight, buffer = chainer.Parameter(np.ones(2, "float32")), mock.Mock()
_memory_utility.unpack_params([weight], "data", buffer, np.float16, False)
print(repr(buffer.to_device.call_args.args[0]))
"""
    # In the image, because this module needs Open MPI.
    command = ["python", "-Werror", "-c", IMPORTS + program]
    assert output_of(image_of("chainer", "training"), command) == "array([1., 1.], dtype=float16)\n"


def test_chainermn_shares_an_iterator_with_other_ranks(run):
    program = """
from unittest import mock
from chainermn.iterators import multi_node_iterator as shared
sent = []
leader = mock.Mock(bcast=lambda array, root: sent.append(array))
follower = mock.Mock(bcast=lambda array, root: sent.pop(0))
shared._MultiNodeIteratorMaster(chainer.iterators.SerialIterator(np.ones(7), 2), leader, 0)
print(shared._MultiNodeIteratorSlave(follower, 0).dataset_size)
"""
    assert run(program) == ["7"]
