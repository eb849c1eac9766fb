"""An unloaded model leaves nothing behind, whatever its handler made."""

import os
from pathlib import Path

import psutil
import pytest

from support.endpoints import PUPPET

LITTER = """
import mmap, tempfile
from multiprocessing.shared_memory import SharedMemory

closed = SharedMemory(create=True, size=10)
closed.close()
descriptor, untracked = tempfile.mkstemp(dir="/dev/shm")
os.ftruncate(descriptor, 10)
mapped = mmap.mmap(descriptor, 0)
files = [f"/dev/shm/{closed.name}", untracked, tempfile.mkdtemp(), tempfile.mkstemp()[1]]
daemon = "trap '' TERM; sleep 999 >/dev/null & echo $!"
child = int(subprocess.check_output(["sh", "-c", daemon], env={}, start_new_session=True))
"""


def with_on_load(code):
    return {"code/inference.py": PUPPET, "on_load.py": code}


def test_a_handler_gets_to_clean_up(deploy, endpoint, tmp_path):
    model = deploy(f"""
        import atexit, pathlib
        atexit.register(pathlib.Path("{tmp_path}/atexit").touch)

        class Model:
            def __call__(self, rows): return rows
            def __del__(self): pathlib.Path("{tmp_path}/del").touch()

        def model_fn(model_dir): return Model()
    """)
    assert model.invoke([1]).json() == [1]
    endpoint.unload(model.name).json()
    assert sorted(os.listdir(tmp_path)) == ["atexit", "del"]


@pytest.mark.parametrize("ending", ["", "__import__('atexit').register(time.sleep, 999)"])
def test_files_shared_memory_and_detached_children_go_with_their_model(deploy, endpoint, ending):
    model, neighbour = (deploy(with_on_load(LITTER + code)) for code in (ending, ""))
    (files, child), (kept, other) = (m.evaluate("files, child").json() for m in (model, neighbour))
    assert all(map(os.path.exists, files))
    endpoint.unload(model.name).json()
    assert not any(map(os.path.exists, files))
    assert not psutil.pid_exists(child)
    assert all(map(os.path.exists, kept))
    assert psutil.pid_exists(other)


def test_shared_memory_that_another_model_holds_stays(deploy, endpoint, tmp_path):
    path = Path("/dev/shm", f"sagedock-test-{os.getpid()}")
    first, _ = (deploy(with_on_load(f"held = open('{path}', 'a')")) for _ in "ab")
    try:
        endpoint.unload(first.name).json()
        assert path.exists()
    finally:
        path.unlink(missing_ok=True)
