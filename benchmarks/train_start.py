"""Seconds from starting `train` to the script's first line, beside the toolkit's own `train`."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from sagedock.building.prefix import ensure_prefix
from sagedock_contract import config
from sagedock_contract.paths import Layout

ROUNDS = 11
# The images leave out the toolkit's C extension, which it imports but uses only under MPI.
TOOLKIT_TRAIN = """
import sys, types
sys.modules["gethostname"] = types.ModuleType("gethostname")
from sagemaker_training.cli.train import main
main()
"""
PROGRAMS = {"sagedock": ["train"], "toolkit": ["python", "-c", TOOLKIT_TRAIN]}
SCRIPT = "import os, time; open(os.environ['STARTED'], 'w').write(str(time.time()))"
CONFIGS = {
    config.HYPERPARAMETERS_FILE: {"sagemaker_program": '"train.py"'},
    config.INPUT_DATA_CONFIG_FILE: {},
    config.RESOURCE_CONFIG_FILE: {"current_host": "localhost", "hosts": ["localhost"]},
}


def seconds_to_first_line(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        layout, stamp = Layout(Path(folder)), Path(folder, "started")
        for path in (layout.config, layout.code, layout.output):
            path.mkdir(parents=True)
        (layout.code / "train.py").write_text(SCRIPT)
        for name, content in CONFIGS.items():
            (layout.config / name).write_text(json.dumps(content))
        environment = ensure_prefix("pytorch").environment | {
            "SAGEMAKER_BASE_DIR": folder,
            "STARTED": str(stamp),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        started = time.time()
        subprocess.run(command, env=environment, capture_output=True, check=True)
        return float(stamp.read_text()) - started


def main() -> None:
    rounds = [[*map(seconds_to_first_line, PROGRAMS.values())] for _ in range(ROUNDS + 1)]
    for name, times in zip(PROGRAMS, zip(*rounds[1:], strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
