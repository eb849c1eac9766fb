"""A write to watched memory is noticed, wherever it lands and whatever makes it."""

import mmap
import os
import random

import numpy as np
import pytest

from sagedock_serving import weight_files
from sagedock_serving.optimization import pages

SIZE = 40 * mmap.PAGESIZE


@pytest.fixture(params=["this kernel", "no pagemap", "other threads"], autouse=True)
def _circumstances(request, monkeypatch):
    monkeypatch.setattr(weight_files, "has_other_threads", lambda: request.param == "other threads")
    if request.param == "no pagemap":
        monkeypatch.setattr(pages, "_kernel_shows_writes", lambda: False)


def watching(*arrays):
    return pages.WriteWatch(range(a.ctypes.data, a.ctypes.data + a.nbytes) for a in arrays)


def test_any_byte_inside_is_noticed_and_none_outside():
    draw = random.Random(0)
    for _ in range(100):
        memory = np.frombuffer(bytearray(content := draw.randbytes(SIZE)), np.uint8)
        start, middle, stop = sorted(draw.sample(range(1, SIZE), 3))
        watch = watching(memory[middle:stop], memory[start : middle + 1])
        assert memory.tobytes() == content
        memory[[start - 1, stop]] ^= 1
        assert watch.is_unchanged()
        memory[draw.choice([start, stop - 1, draw.randrange(start, stop)])] ^= 1
        assert not watch.is_unchanged()


def test_a_write_by_the_kernel_is_noticed_by_each_watch():
    memory = np.ones(SIZE, np.uint8)
    watches = [watching(memory), watching(memory)]
    assert all(watch.is_unchanged() for watch in watches)
    with open("/dev/zero", "rb", buffering=0) as zeros:
        zeros.readinto(memory[SIZE // 2 :][:1])
    assert not any(watch.is_unchanged() for watch in watches)


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_a_mapped_file_that_is_rewritten_changes_the_memory_only_with_notice(tmp_path, mode):
    (path := tmp_path / "weights").write_bytes(bytes(SIZE))
    memory = np.memmap(path, mode=mode)
    watch = watching(memory)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\7", SIZE // 2)
    assert watch.is_unchanged() == (not memory.any())
    assert memory.any() or mode == "c"
