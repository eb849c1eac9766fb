"""Peak memory of `sagedock transform` over a large CSV file. The container's is not counted."""

import argparse
import filecmp
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MIB = 2**20
BUDGET_MIB = 200
FILLER = b",0.123456" * 11 + b"\n"
# An answer as large as its request is the harder case for the command, and can be checked in full.
HANDLER = """
def model_fn(folder):
    return None

def transform_fn(model, body, content_type, accept):
    return body, "text/csv"
"""


def write_input(path: Path, size: int) -> int:
    rows = 0
    with path.open("wb") as file:
        while file.tell() < size:
            file.writelines(b"%d%s" % (row, FILLER) for row in range(rows, rows + 10_000))
            rows += 10_000
    return rows


def peak_mebibytes(command: list[str | Path]) -> float:
    """The kernel's high-water mark. getrusage would add in the process runner's server."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                    peak = int(found[1])
            time.sleep(0.02)
    if process.returncode or not peak:
        sys.exit("The transform failed, or its memory could not be read.")
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="the input's size")
    parser.add_argument("--runner", choices=["docker", "process"], default="docker")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, source, results = (Path(scratch, name) for name in ("model", "rows.csv", "results"))
        (model / "code").mkdir(parents=True)
        (model / "code/inference.py").write_text(HANDLER)
        rows = write_input(source, arguments.mebibytes * MIB)
        options = ["--quiet", "--concurrency=2", f"--runner={arguments.runner}"]
        started = time.monotonic()
        peak = peak_mebibytes(
            [sys.executable, "-m", "sagedock", "transform", model, source, results, *options]
        )
        seconds = time.monotonic() - started
        if not filecmp.cmp(source, results / "rows.csv.out", shallow=False):
            sys.exit("The output differs from the input, which the model echoes.")
        size = source.stat().st_size / MIB
    print(f"{size:,.0f} MiB, {rows:,} rows: peak {peak:.0f} MiB, {seconds:.0f} s")
    if peak >= BUDGET_MIB:
        sys.exit(f"That is over the budget of {BUDGET_MIB} MiB.")


if __name__ == "__main__":
    main()
