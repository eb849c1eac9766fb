import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from sagedock_contract.folders import fill_once


def test_one_fills_while_another_waits_and_nothing_of_ours_is_inside(tmp_path):
    fills, held_up = [], threading.Event()

    @contextmanager
    def waiting():
        held_up.set()
        yield

    def fill(folder):
        folder.mkdir()
        fills.append(folder)
        assert held_up.wait(30)

    with ThreadPoolExecutor() as pool:
        [folder] = set(pool.map(lambda _: fill_once(tmp_path / "a/b", fill, waiting=waiting), "12"))
    assert (fills, list(folder.iterdir())) == ([folder], [])


def test_a_folder_that_was_half_filled_or_deleted_is_filled_afresh(tmp_path):
    folder = tmp_path / "folder"

    def fail(folder):
        (folder / "half").mkdir(parents=True)
        raise ZeroDivisionError

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            fill_once(folder, fail)
        fill_once(folder, lambda folder: (folder / "whole").mkdir(parents=True))
        assert [path.name for path in fill_once(folder, fail).iterdir()] == ["whole"]
        shutil.rmtree(folder)
