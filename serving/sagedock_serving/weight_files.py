"""Weights that workers share, as files that each maps copy-on-write.

The pool's files are named by their content. A worker also hard-links those that it uses into its
own folder, so a file's link count shows whether it is still needed, even after a crash.
"""

import contextlib
import ctypes
import mmap
import os
import re
import shutil
import sys
import threading
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Store = Callable[[memoryview], Path | None]
"""Gives a file that holds these bytes, and lasts as long as the worker, or declines."""
_IN_MEMORY = ("tmpfs", "ramfs")
_LINK = re.compile(r"/worker-\d+/\d+-[0-9a-f]{8}( \(deleted\))?$")
_MAP_FIXED, _CLOSE_ON_EXEC = 0x10, 1

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def name_for(content: memoryview) -> str:
    return f"{content.nbytes}-{zlib.crc32(content):08x}"


def is_weight_file(path: str) -> bool:
    """Whether a path in /proc/self/maps is one of these files, which never change."""
    return bool(_LINK.search(path))


def map_privately(descriptor: int, size: int, at: int | None = None) -> int:
    """Map a file copy-on-write, in the place of whatever is `at`, and return its address.

    Python's own mmap would keep a descriptor open for each of hundreds of tensors.
    """
    flags = mmap.MAP_PRIVATE | (_MAP_FIXED if at else 0)
    address: int = libc.mmap(at, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def mapped(path: Path, size: int) -> memoryview:
    """A file's bytes, which are shared until they are written."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size != size:
            raise OSError(f"{path} was changed")
        address = map_privately(file.fileno(), size)
    memory = (ctypes.c_ubyte * size).from_address(address)
    # A handler's atexit functions may still use the model.
    weakref.finalize(memory, libc.munmap, address, size).atexit = False
    return memoryview(memory)


def memory_file(name: str) -> int:
    """The descriptor of a new file in memory. conda-forge's Python lacks os.memfd_create."""
    descriptor: int = libc.memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def has_other_threads() -> bool:
    """Whether a thread might write to a weight while it is moved into a file."""
    # tqdm leaves an idle thread behind any progress bar.
    monitor = getattr(sys.modules.get("tqdm"), "TMonitor", ())
    return sum(not isinstance(each, monitor) for each in threading.enumerate()) > 1


def require_one_thread() -> None:
    if has_other_threads():
        raise RuntimeError("the handler has started a thread, which may be using them")


@dataclass(frozen=True)
class WeightFiles:
    root: Path

    @property
    def pool(self) -> Path:
        return self.root / "pool"

    def links_of(self, worker: int) -> Path:
        return self.root / f"worker-{worker}"

    def size(self) -> int:
        return sum(status.st_size for _, status in self._pooled())

    def release(self, worker: int) -> None:
        """Clean up after a worker. Removing a file too early is safe: it only stops the sharing."""
        shutil.rmtree(self.links_of(worker), ignore_errors=True)
        for path, status in self._pooled():
            if status.st_nlink == 1:
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def are_on_disk(self) -> bool:
        device = self.root.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        mounts = map(str.split, os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines())
        return not any(row[2] == number and row[row.index("-") + 1] in _IN_MEMORY for row in mounts)

    def _pooled(self) -> list[tuple[str, os.stat_result]]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self.pool) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found.append((entry.path, entry.stat()))
        return found
