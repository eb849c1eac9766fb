import csv
import json
import math
import re
import tracemalloc
from xml.etree import ElementTree

import sagedock as api
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.metrics import Metrics
from support.command import sagedock
from support.containers import CHECKOUT
from support.files import write_tree

SCRIPT = r"""
    import sys
    print("loss=0.9;")
    print("loss=0.5;\rloss=nan;\rloss=2e-1;")
    sys.stderr.write("accuracy 0.75")
"""


def test_metrics_are_printed_saved_and_plotted(tmp_path, runtime):
    write_tree(tmp_path, {"train.py": SCRIPT})
    done = sagedock(
        *("train", "train.py", "--runner=process", "--name=job"),
        *("--metric", "loss=loss=(.*?);", "--metric", r"<b>&accuracy=accuracy (\S+)"),
        *("--metric", r"absent=recall (\S+)"),
        cwd=tmp_path,
    )

    job = tmp_path / "sagedock-jobs/job"
    assert "loss: 0.2 (from 0.2 to 0.9, n=4)" in done.stderr
    assert "absent: no line of the log gave a number" in done.stderr
    assert api.JobResult.load(job).metrics == {"loss": 0.2, "<b>&accuracy": 0.75}
    rows = csv.DictReader((job / "metrics.csv").read_text().splitlines())
    assert [row["value"] for row in rows if row["metric"] == "loss"] == ["0.9", "0.5", "nan", "0.2"]

    chart = ElementTree.parse(job / "metrics.svg")
    assert {"loss", "<b>&accuracy"} <= {text.text for text in chart.iterfind(".//{*}text")}
    curves = [line.get("points").split() for line in chart.iterfind(".//{*}polyline")]
    heights = [float(point.split(",")[1]) for point in max(curves, key=len)]
    assert len(heights) == 3
    assert heights == sorted(heights), "a falling loss goes down the page"


def test_the_true_values_are_reported(tmp_path, runtime):
    script = r"""
        for step in range(20_000):
            print(f"\rstep {step} score: 0.123456", end="")
        print("\nloss: 0.5, rate: 9e-05")
        print("loss: 0.25\b\b\rloss: 0.75]")  # as Keras and tqdm end theirs
        print("loss: nan")
    """
    [documented] = re.findall(
        r"'loss=loss: (.*)'", (CHECKOUT / "docs/reference/jobs.md").read_text()
    )
    metrics = [f"--metric={name}={name}: {documented}" for name in ("score", "loss", "rate")]
    write_tree(tmp_path, {"train.py": script})
    done = sagedock(
        *("train", "train.py", "--runner=process", "--name=job", "-q", *metrics),
        *("--metric=cut=rate: ([0-9.]+)", r"--metric=greedy=loss: (\S+)"),
        cwd=tmp_path,
    )

    job = tmp_path / "sagedock-jobs/job"
    assert "score: 0.123456 (from 0.123456 to 0.123456, n=20000)" in done.stderr
    assert "loss: nan (from 0.25 to 0.75, n=4)" in done.stderr
    assert "The metric cut reads 9e-05 as 9" in done.stderr
    assert "The metric greedy skips '0.5,'" in done.stderr
    assert math.isnan(api.JobResult.load(job).metrics["loss"])
    assert api.JobResult.load(job).metrics["rate"] == 9e-05
    assert json.loads((job / "job.json").read_text())["metrics"]["loss"] == "NaN"
    assert "ends in nan" in (job / "metrics.svg").read_text()


def test_many_readings_keep_their_spikes_in_a_small_plot():
    metrics = Metrics()
    tracemalloc.start()
    for step in range(100_000):
        metrics.add("loss", "algo-1", step / 100, {777: 50.0, 77_777: -9.0}.get(step, step % 7 / 7))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert metrics.describe("loss").endswith("(from -9 to 50, n=100000)")
    assert held < 500_000
    assert len(line_charts(metrics.curves)) < 20_000
