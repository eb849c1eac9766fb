import os
import subprocess
from pathlib import Path

import pytest

from sagedock_contract.folders import fill_once


@pytest.fixture(scope="session")
def runs(runtime, tmp_path_factory):
    """A folder with the trial NAME, and its verdicts NAME.jsonl, for each training run."""

    def train(folder):
        folder.mkdir()
        program = Path(__file__).parent / "programs/broken_runs.py"
        environment = runtime.environment | {"SMDEBUG_LOG_LEVEL": "error"}
        subprocess.run([runtime.bin / "python", "-B", program, folder], env=environment, check=True)

    own = tmp_path_factory.getbasetemp()
    of_all_workers = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return fill_once(of_all_workers / "runs", train)
