"""Times unpacking beside GNU tar, and packing beside `tarfile` at zlib's quickest level.

python -m benchmarks.archives [--folder /dev/shm]
"""

import argparse
import random
import resource
import shutil
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sagedock.storage.packing import pack
from sagedock_contract import archives

ROUNDS = 3


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """On the clock, and on the processor."""
    started, used = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
    work()
    now = resource.getrusage(resource.RUSAGE_SELF)
    cpu = now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime
    return time.perf_counter() - started, cpu


def unpacking(folder: Path, files: int, tar_format: str) -> str:
    source, archive, target = folder / "source", folder / "files.tar.gz", folder / "target"
    contents = random.Random(0)
    for number in range(0 if source.exists() else files):
        path = source / str(number // 1000) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(contents.randbytes(100).hex())
    subprocess.run(
        ["tar", f"--format={tar_format}", "-czf", archive, "-C", source, "."], check=True
    )

    def timed(work: Callable[[], object]) -> float:
        target.mkdir()
        taken, _ = seconds(work)
        assert sum(path.is_file() for path in target.rglob("*")) == files
        shutil.rmtree(target)
        return taken

    pairs = [
        (
            timed(lambda: archives.unpack(archive, target)),
            timed(lambda: subprocess.run(["tar", "-xzf", archive, "-C", target], check=True)),
        )
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(one / other for one, other in pairs)
    return (
        f"Unpacking {files:,} files ({tar_format}): {ours:.1f} s; tar {theirs:.1f} s; {ratio:.2f}x"
    )


def packing(folder: Path, mebibytes: int) -> str:
    model, archive = folder / "model", folder / "model.tar.gz"
    model.mkdir()
    numbers = np.random.default_rng(0)
    with (model / "weights").open("wb") as file:
        for _ in range(mebibytes):
            file.write((numbers.standard_normal(2**18, np.float32) * 0.02).tobytes())

    def with_zlib() -> None:
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            tar.add(model, ".")

    results = []
    for name, work in (("zlib", with_zlib), ("ours", lambda: pack(model, archive))):
        _, cpu = seconds(work)
        results.append(f"{name} {cpu:.1f} CPU s, {archive.stat().st_size >> 20:,} MiB")
    subprocess.run(["gzip", "--test", archive], check=True)
    return f"Packing {mebibytes:,} MiB of float32: {'; '.join(results)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--mebibytes", type=int, default=2048)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for tar_format in ("gnu", "pax"):
            print(unpacking(Path(folder), options.files, tar_format), flush=True)
        print(packing(Path(folder), options.mebibytes))


if __name__ == "__main__":
    main()
