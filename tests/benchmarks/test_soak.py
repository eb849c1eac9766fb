"""A short soak of the real server. test_soak_checks.py shows that its checks can fail."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.soak.faults import FAULTS
from benchmarks.soak.ledger import Promise
from support.containers import CHECKOUT

pytestmark = pytest.mark.slow


def faults_left_out(*options):
    """Of a soak that must keep every promise."""
    command = [sys.executable, "-m", "benchmarks.soak", "--requests=3000", "--untimed", *options]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"kept    {promise}" in done.stdout for promise in Promise)
    times = {
        fault.name: re.search(rf"(?m)^{fault.name} +(\d+)", done.stdout)[1] for fault in FAULTS
    }
    return [name for name, count in times.items() if count == "0"]


@pytest.mark.usefixtures("pytorch_inference_image")
@pytest.mark.rarely_changed
def test_many_batched_models_under_a_memory_limit_meet_every_fault():
    mount = ["--mount-source"] if os.environ.get("SAGEDOCK_TEST_MOUNT_SOURCE") else []
    assert faults_left_out("--endpoint=multi-batched", *mount) == ["executor killed"]


@pytest.mark.rarely_changed
@pytest.mark.usefixtures("runtime")
def test_one_model_in_a_plain_process_meets_all_but_those_of_loads():
    left_out = faults_left_out("--endpoint=single", "--runner=process")
    assert left_out == [
        "executor killed",
        "load races unload",
        "load leaves files",
        "load exhausts memory",
    ]


@pytest.mark.rarely_changed
@pytest.mark.usefixtures("runtime")
def test_optimized_models_outlast_their_executor():
    left_out = faults_left_out("--endpoint=multi-optimized", "--runner=process")
    assert left_out == ["load exhausts memory"]
