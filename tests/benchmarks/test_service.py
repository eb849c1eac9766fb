"""The service's benchmark still runs. Each of its calls checks its own status."""

import subprocess
import sys

import pytest

from support.containers import CHECKOUT

pytestmark = pytest.mark.rarely_changed


def test_it_measures_every_step_that_the_manual_reports():
    command = [sys.executable, "-m", "benchmarks.service"]
    table = subprocess.check_output(command, cwd=CHECKOUT, text=True)
    manual = (CHECKOUT / "docs/reference/performance.md").read_text()
    reported = manual.split("## `sagedock up`")[1].split("\n## ")[0]

    def steps(text):
        return [line.split("|")[1] for line in text.splitlines() if line.startswith("| ")][1:]

    assert steps(table) == steps(reported) != []
