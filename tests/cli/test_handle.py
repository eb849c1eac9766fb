"""Work in the background outlives the main thread, with all the threads that it needs."""

import contextvars
import subprocess
import sys
import threading

import pytest

from sagedock.events import ThreadPool

LATE = """
import asyncio, sys, threading
from pathlib import Path
from sagedock.handle import Handle
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.storage import s3

class Late(Handle):
    def _run(self):
        threading.main_thread().join()
        storage = s3.users_storage()
        storage.upload(Path("sent"), sys.argv[1])
        with BackgroundLoop() as loop:
            loop.run(asyncio.to_thread(storage.download, sys.argv[1], Path("back")))

Late().start()
"""


def test_files_travel_in_parts_after_the_main_thread_has_ended(tmp_path, bucket):
    content = b"".join(bytes([number]) * 2**20 for number in range(9))
    (tmp_path / "sent").write_bytes(content)
    subprocess.run(
        [sys.executable, "-c", LATE, f"s3://{bucket.name}/file"], cwd=tmp_path, check=True
    )
    assert bucket.Object("file").e_tag.endswith('-2"')
    assert (tmp_path / "back/file").read_bytes() == content


def test_a_pool_keeps_its_size_and_order_and_passes_on_errors_and_context():
    variable, go, order = contextvars.ContextVar("variable"), threading.Event(), []
    with ThreadPool(1) as pool:
        pool.submit(go.wait)
        variable.set("set later")
        seen, failed = pool.submit(variable.get), pool.submit(int, "x")
        waiting = [pool.submit(order.append, number) for number in range(4)]
        assert waiting[1].cancel()
        go.set()
    assert (seen.result(), order) == ("set later", [0, 2, 3])
    assert isinstance(failed.exception(), ValueError)
    with pytest.raises(RuntimeError):
        pool.submit(int)


def test_a_pool_runs_its_tasks_side_by_side():
    with ThreadPool(3) as pool:
        for _ in range(2):
            meeting = threading.Barrier(3)
            assert sorted(pool.map(meeting.wait, [30] * 3)) == [0, 1, 2]
