"""Lets a training job's `torch.load` unpickle what is the job's own, and nothing else.

Older scripts load whole models, which torch refuses since 2.6. A file is the job's own if it came
with the code, lies among the checkpoints, or holds a pickle that the job saved. The last is told
by content, so a copy or a buffer counts, and a download into the working folder does not.
torch has only a switch for all files, so `save` and `load` are wrapped until it has one for each.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from sagedock_contract.runtime.own_files import OwnFiles

_TRUST_ALL = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
_ZIP = b"PK\x03\x04"


def guard(serialization: Any) -> None:
    # An older torch unpickles any file, so it has no refusal to lift.
    if torch.__version__ < "2.6":
        return
    if own := OwnFiles.from_environment():
        serialization.save = _recording(serialization.save, own)
        serialization.load = _trusting(serialization.load, own)


def _recording(save: Callable[..., None], own: OwnFiles) -> Callable[..., None]:
    @functools.wraps(save)
    def record(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
        # These need no trust, and torch saves a storage for every tensor that anyone pickles.
        if type(obj) is torch.Tensor or torch.is_storage(obj):
            return save(obj, f, *arguments, **options)
        start = _position(f)
        save(obj, f, *arguments, **options)
        with contextlib.suppress(OSError):
            if digest := _digest(f, start):
                own.add(digest)
        return None

    return record


def _trusting(load: Callable[..., Any], own: OwnFiles) -> Callable[..., Any]:
    @functools.wraps(load)
    def choose(f: Any, map_location: Any = None, pickle_module: Any = None, **options: Any) -> Any:
        call = functools.partial(load, f, map_location, pickle_module)
        if pickle_module or options.get("weights_only") is not None or os.environ.get(_TRUST_ALL):
            return call(**options)
        path = _path(f)
        if (path and own.holds(path)) or own.has(_digest(f, _position(f))):
            return call(**options | {"weights_only": False})
        try:
            return call(**options)
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"torch.load takes only weights from {path or 'this buffer'}, which is not this "
                "job's code, checkpoint or saved file, and could run code. If you trust it, pass "
                f"weights_only=False or set {_TRUST_ALL}=1.\n{error}"
            ) from None

    return choose


def _path(f: Any) -> Path | None:
    """The regular file behind a name or a plain file object."""
    if isinstance(f, str | os.PathLike):
        path = Path(os.fsdecode(f))
    else:
        # Only these hold what the file does: gzip's objects, for one, have a descriptor too.
        inner = getattr(f, "file", f)  # tempfile's wrapper
        if not isinstance(getattr(inner, "raw", inner), io.FileIO):
            return None
        path = Path(f"/proc/self/fd/{inner.fileno()}")
        if os.path.exists(target := os.readlink(path)):
            path = Path(target)
    return path if os.path.isfile(path) else None


def _position(f: Any) -> int:
    try:
        return int(f.tell())
    except (AttributeError, OSError):
        return 0


def _digest(f: Any, start: int) -> str | None:
    """Identifies all that loading would run, without reading the tensors of a zip file."""
    try:
        with _reading(f) as stream:
            stream.seek(start)
            is_zip = stream.read(len(_ZIP)) == _ZIP
            stream.seek(start)
            digest = hashlib.sha256(b"zip" if is_zip else b"old")
            if is_zip:
                # torch's own reader, since another could be shown other records.
                reader = torch.PyTorchFileReader(stream)
                digest.update(repr(sorted(reader.get_all_records())).encode())
                digest.update(reader.get_record("data.pkl"))
            while not is_zip and (piece := stream.read(1 << 20)):
                digest.update(piece)
            return digest.hexdigest()
    except (AttributeError, OSError, RuntimeError, ValueError):
        return None  # It cannot be read back, or torch.load will say what is wrong with it.


@contextlib.contextmanager
def _reading(f: Any) -> Iterator[Any]:
    """A stream of the same bytes. `f` keeps its position."""
    if path := _path(f):
        with path.open("rb") as stream:
            yield stream
    elif isinstance(f, io.BytesIO):
        position = f.tell()
        try:
            yield f
        finally:
            f.seek(position)
    else:
        raise io.UnsupportedOperation
