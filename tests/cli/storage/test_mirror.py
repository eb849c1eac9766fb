from types import SimpleNamespace

import pytest

from sagedock.storage import mirror


@pytest.fixture
def sync(tmp_path, monkeypatch):
    """Updates a folder two seconds after the last call. Returns the size of the file's copy."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(mirror, "time", clock)
    copies = mirror.Mirror(str(tmp_path / "copy"), None)

    def update(is_last=False):
        clock.now += 2
        copies.update({"file": tmp_path / "file"}, is_last=is_last)
        return (tmp_path / "copy/file").stat().st_size

    monkeypatch.setattr(mirror, "_GROWING_BYTES_PER_SECOND", 1)
    return update


@pytest.mark.parametrize("steps", [20, 300])
def test_a_growing_file_costs_a_few_times_its_size(tmp_path, sync, steps):
    sizes = set()
    for step in range(1, steps + 1):
        (tmp_path / "file").write_bytes(bytes(1000 * step))
        sizes.add(sync())
    assert max(sizes) >= 1000 * steps / 2
    assert sum(sizes) <= 2.5 * 1000 * steps
    assert sync(is_last=True) == 1000 * steps


def test_a_file_that_is_rewritten_is_copied_at_once(tmp_path, sync):
    for size in range(1000, 990, -1):
        (tmp_path / "file").write_bytes(bytes(size))
        assert sync() == size
