"""python -m recipe.strip PREFIX: drop debug symbols, where that changes nothing that is loaded."""

import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# NVIDIA and Intel allow their libraries to be passed on only unchanged.
_PROPRIETARY = re.compile(r"/nvidia/|/cuda-compat/|/cuda/bindings/|/libmkl_")
_WORTH_TRYING_BYTES = 256 * 1024

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<32xQ16xH6x")
_PROGRAM_HEADER = struct.Struct("<IIQQ8xQQQ")
_LOAD = 1


def strip_folder(folder: Path) -> int:
    """The bytes saved."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(_strip, filter(_is_candidate, folder.rglob("*"))))


def _is_candidate(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or _PROPRIETARY.search(str(path)):
        return False
    with path.open("rb") as file:
        return file.read(6) == _ELF_64_LITTLE_ENDIAN and path.stat().st_size >= _WORTH_TRYING_BYTES


def _strip(path: Path) -> int:
    stripped = path.with_name(f"{path.name}.stripped")
    try:
        if subprocess.run(["strip", "-o", stripped, path], capture_output=True).returncode:
            return 0
        saved = path.stat().st_size - stripped.stat().st_size
        # strip damages some files that patchelf has edited, and still reports success.
        if saved <= 0 or not (before := _as_loaded(path)) or _as_loaded(stripped) != before:
            return 0
        shutil.copymode(path, stripped)
        stripped.replace(path)
        return saved
    finally:
        stripped.unlink(missing_ok=True)


def _as_loaded(path: Path) -> list[tuple[object, ...]]:
    """Each segment's place in memory, and a digest of those that come from the file."""
    segments: list[tuple[object, ...]] = []
    with path.open("rb") as file:
        table, count = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
        file.seek(table)
        headers = _PROGRAM_HEADER.iter_unpack(file.read(count * _PROGRAM_HEADER.size))
        for kind, flags, offset, address, file_size, size, alignment in headers:
            segments.append((kind, flags, address, size))
            if kind == _LOAD:
                # The file's header is loaded too, and says where the symbols were.
                start = max(offset, _FILE_HEADER.size)
                file.seek(start)
                content = file.read(max(offset + file_size - start, 0))
                segments.append((offset % max(alignment, 1), hashlib.sha256(content).digest()))
    return segments


if __name__ == "__main__":
    print("==> Stripping symbols", flush=True)
    print(f"That saved {strip_folder(Path(sys.argv[1])) // 2**20} MiB")
