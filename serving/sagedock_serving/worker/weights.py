"""Replaces a loaded model's weights with copy-on-write mappings of files that workers share."""

import contextlib
import ctypes
import errno
import functools
import gc
import mmap
import os
import shutil
import threading
import weakref
import zlib
from pathlib import Path

import numpy as np

from sagedock_serving import linux
from sagedock_serving.adapters import SMALLEST_SHARED, Adapter, Bytes
from sagedock_serving.logs import log
from sagedock_serving.protocol import Load
from sagedock_serving.settings import MIB
from sagedock_serving.weight_files import WeightFiles

_TRIM_EVERY = 32 * MIB

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def share(adapter: Adapter, order: Load, among_models: bool) -> int:
    """Returns the bytes that are now shared. Whatever fails, the model keeps its values."""
    sharer = _Sharer(WeightFiles(Path(order.weights)))
    try:
        # This lists only the handler's objects, since the zygote's are frozen.
        networks = [each for each in gc.get_objects() if issubclass(type(each), adapter.networks)]
        adapter.share_weights(networks, sharer, among_models)
    except Exception as error:
        log.warning("Model %r: a worker keeps its own copy of weights (%s)", order.name, error)
    if sharer.shared:
        linux.return_free_memory()
        if order.first:
            log.info("Model %r shares %.1f MiB of weights", order.name, sharer.shared / MIB)
    return sharer.shared


class _Sharer:
    def __init__(self, files: WeightFiles) -> None:
        self.shared = 0
        self._files = files
        self._links = files.links_of(os.getpid())
        self._written = self._trimmed = 0

    def __call__(self, content: Bytes) -> Bytes | None:
        if content.size < SMALLEST_SHARED:
            return None
        # tqdm leaves an idle thread behind any progress bar.
        if sum(type(each).__module__ != "tqdm._monitor" for each in threading.enumerate()) > 1:
            raise RuntimeError("the handler has started a thread, which may be using them")
        if self.shared - self._trimmed > _TRIM_EVERY:
            # Otherwise the freed copies would stay with the allocator while the files grow.
            linux.return_free_memory()
            self._trimmed = self.shared
        mapping = _map(self._file_for(content), content.size)
        # The file's name is only a checksum, so its content may differ.
        if _libc.memcmp(mapping.ctypes, content.ctypes, ctypes.c_size_t(content.size)):
            return None
        self.shared += content.size
        return mapping

    def _file_for(self, content: Bytes) -> Path:
        name = f"{content.size}-{zlib.crc32(content.data):08x}"
        own, pooled = self._links / name, self._files.pool / name
        self._links.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(pooled, own)
        if not own.exists():
            self._write(own, content)
            try:
                os.link(own, pooled)
            except FileExistsError:
                # Another worker was writing it too.
                own.unlink()
                return self._file_for(content)
        return own

    def _write(self, path: Path, content: Bytes) -> None:
        """Half of the space stays free for requirements and the handlers' own files."""
        self._written += content.size
        if self._pooled_before + self._written > shutil.disk_usage(path.parent).free - content.size:
            raise OSError(errno.ENOSPC, "Too little temporary space; enlarge /tmp, or set TMPDIR")
        try:
            path.write_bytes(content.data)
        except OSError:
            path.unlink(missing_ok=True)
            raise

    @functools.cached_property
    def _pooled_before(self) -> int:
        return self._files.size()


def _map(path: Path, size: int) -> Bytes:
    """Python's own mmap would keep a descriptor open for each of hundreds of tensors."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size != size:
            raise OSError(f"{path} was changed")
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, size, access, mmap.MAP_PRIVATE, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_ubyte * size).from_address(address)
    # A handler's atexit functions may still use the model.
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)
