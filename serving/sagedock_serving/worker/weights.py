"""Replaces a loaded model's weights with copy-on-write mappings of files that workers share."""

import contextlib
import ctypes
import errno
import functools
import gc
import os
import shutil
from pathlib import Path

import numpy as np

from sagedock_serving import linux, weight_files
from sagedock_serving.adapters import SMALLEST_SHARED, Adapter, Bytes
from sagedock_serving.logs import log
from sagedock_serving.optimization import stored
from sagedock_serving.protocol import Load
from sagedock_serving.settings import MIB
from sagedock_serving.weight_files import Store, WeightFiles, libc

_TRIM_EVERY = 32 * MIB


def share(adapter: Adapter, order: Load, among_models: bool) -> int:
    """Share the weights, and return their bytes. Whatever fails, the model keeps its values."""
    sharer = _Sharer(WeightFiles(Path(order.weights)))
    try:
        # This lists only the handler's objects, since the zygote's are frozen.
        networks = [each for each in gc.get_objects() if issubclass(type(each), adapter.networks)]
        # An engine cannot rely on the model's own files, so each worker would copy them.
        is_optimized = any(any(Path(order.path).glob(top + stored.FOLDER)) for top in ("", "*/"))
        adapter.share_weights(networks, sharer, among_models or is_optimized)
    except Exception as error:
        log.warning("Model %r: a worker keeps its own copy of weights (%s)", order.name, error)
    if sharer.shared:
        linux.return_free_memory()
        if order.first:
            log.info("Model %r shares %.1f MiB of weights", order.name, sharer.shared / MIB)
    return sharer.shared


def store_for(order: Load) -> Store:
    """Gives the executor each weight's file, which is written only if no worker shares it yet."""
    return _Sharer(WeightFiles(Path(order.weights))).store


class _Sharer:
    def __init__(self, files: WeightFiles) -> None:
        self.shared = 0
        self._files = files
        self._links = files.links_of(os.getpid())
        self._written = self._trimmed = 0

    def __call__(self, content: Bytes) -> Bytes | None:
        if content.size < SMALLEST_SHARED:
            return None
        weight_files.require_one_thread()
        if self.shared - self._trimmed > _TRIM_EVERY:
            # Otherwise the freed copies would stay with the allocator while the files grow.
            linux.return_free_memory()
            self._trimmed = self.shared
        if (mapping := self._map(content)) is None:
            return None
        self.shared += content.size
        return mapping

    def store(self, memory: memoryview) -> Path | None:
        content = np.frombuffer(memory, np.uint8)
        is_kept = content.size >= SMALLEST_SHARED and self._map(content) is not None
        return self._file_for(content) if is_kept else None

    def _map(self, content: Bytes) -> Bytes | None:
        mapping = np.frombuffer(
            weight_files.mapped(self._file_for(content), content.size), np.uint8
        )
        # The file's name is only a checksum, so its content may differ.
        differs = libc.memcmp(mapping.ctypes, content.ctypes, ctypes.c_size_t(content.size))
        return None if differs else mapping

    def _file_for(self, content: Bytes) -> Path:
        name = weight_files.name_for(content.data)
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
        """Write a weight's file, unless that would take the half of the space that is kept free."""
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
