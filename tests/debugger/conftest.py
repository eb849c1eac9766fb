import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def runs(runtime, tmp_path_factory):
    """A folder with the trial NAME, and its verdicts NAME.jsonl, for each training run."""
    folder = tmp_path_factory.mktemp("runs")
    program = Path(__file__).parent / "programs/broken_runs.py"
    environment = runtime.environment | {"SMDEBUG_LOG_LEVEL": "error"}
    subprocess.run([runtime.bin / "python", "-B", program, folder], env=environment, check=True)
    return folder
