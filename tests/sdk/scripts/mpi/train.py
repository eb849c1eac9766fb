"""Each rank adds up its share of the numbers, with no framework."""

import argparse
import json
import os
from pathlib import Path

from mpi4py import MPI

parser = argparse.ArgumentParser()
parser.add_argument("--scale", type=float)
scale = parser.parse_args().scale
world = MPI.COMM_WORLD
numbers = json.loads(Path(os.environ["SM_CHANNEL_TRAIN"], "numbers.json").read_text())
summary = {
    "ranks": world.size,
    "weight": world.allreduce(scale * sum(numbers[world.rank :: world.size])),
}
if world.rank == 0:
    Path(os.environ["SM_MODEL_DIR"], "summary.json").write_text(json.dumps(summary))
