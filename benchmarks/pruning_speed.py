"""Time the pruned and unpruned artifacts that pruning.py left in FOLDER, through endpoints."""

import argparse
import io
import sys
import time
from pathlib import Path

import numpy as np

import sagedock

NETWORKS = ("plain", "residual")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
IMAGES_PER_REQUEST = (1, 256)
WARM_UP_PAIRS = 10
PAIRS = 100
NPY = "application/x-npy"


def serve(job: Path, runner: str) -> sagedock.Endpoint:
    environment = ONE_THREAD | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    return sagedock.Endpoint(job, runner=runner, environment=environment, quiet=True)


def milliseconds(endpoint: sagedock.Endpoint, body: bytes) -> float:
    started = time.perf_counter()
    reply = endpoint.invoke(body, content_type=NPY, accept=NPY)
    elapsed = time.perf_counter() - started
    if reply.status != 200:
        sys.exit(f"The endpoint answered {reply.status}: {reply.body.decode()}")
    return 1000 * elapsed


def time_pairs(unpruned: sagedock.Endpoint, pruned: sagedock.Endpoint, count: int) -> str:
    """Ask the two in turn, so that whatever else the machine does slows both alike."""
    body = io.BytesIO()
    np.save(body, np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8))
    pairs = []
    for number in range(WARM_UP_PAIRS + PAIRS):
        order = (pruned, unpruned) if number % 2 else (unpruned, pruned)
        times = {endpoint: milliseconds(endpoint, body.getvalue()) for endpoint in order}
        pairs.append((times[unpruned], times[pruned]))
    before, after = np.transpose(pairs[WARM_UP_PAIRS:])
    low, middle, high = np.percentile(before / after, (25, 50, 75))
    return (
        f"{count:7}{np.median(before):10.2f} ms{np.median(after):7.2f} ms"
        f"{middle:9.2f}x ({low:.2f} to {high:.2f})"
    )


def compare_speed(folder: Path, runner: str) -> None:
    lines = ["\nnetwork   images     unpruned    pruned  speed-up (quartiles)"]
    for network in NETWORKS:
        with (
            serve(folder / f"{network}-unpruned", runner) as unpruned,
            serve(folder / f"{network}-taylor", runner) as pruned,
        ):
            lines += [f"{network:9}{time_pairs(unpruned, pruned, n)}" for n in IMAGES_PER_REQUEST]
    print("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--runner", choices=("docker", "process"), default="docker")
    options = parser.parse_args()
    try:
        compare_speed(options.folder, options.runner)
    except sagedock.UserError as error:
        sys.exit(str(error))
