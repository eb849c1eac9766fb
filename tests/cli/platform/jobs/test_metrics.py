import csv
import json
import math
import re
import tracemalloc
from contextlib import closing
from xml.etree import ElementTree

import pytest

import sagedock as api
from sagedock import events
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.metrics import MetricReader, Metrics, compile_patterns
from sagedock.storage.job_folder import JobFolder
from sagedock_contract.errors import UserError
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


BAR = "".join(f"\rEpoch 1: |###| loss=0.{step}, 9it/s" for step in range(4000))


@pytest.mark.parametrize(
    ("pattern", "line", "last", "is_warned"),
    [
        (r".*loss=([0-9.]+).*", "x" * 140_000, [], False),
        (r".*loss=([0-9.]+).*", "loss=1 " + "x" * 140_000 + "loss=x", [1], False),
        (r".*loss=([0-9.]+).*", BAR, [0.3999], False),
        (r".*?loss=([0-9.]+)", BAR, [0.3999], False),
        (r"(?<=loss=)([0-9.]+)", BAR, [0.3999], False),
        (r"(\d+)\s*ms", "1" * 500_000 + " then 25 ms", [25], True),
        (r"(?:a|aa)+\s(\d)$", "a" * 500_000 + " 1b", [], True),
    ],
    ids=range(7),
)
def test_matching_is_bounded(tmp_path, pattern, line, last, is_warned):
    notices = []
    reader = MetricReader(compile_patterns({"m": pattern}), JobFolder(tmp_path))
    with events.listening(notices.append), closing(reader):
        assert [value for _, value in reader.read("algo-1", line.encode())][-1:] == last
    assert any("too slow" in each.text for each in notices) == is_warned


@pytest.mark.parametrize("pattern", [r"(\d{4000000000})", r"((\d{999}){999}){999}"])
def test_a_pattern_that_would_compile_to_gigabytes_is_refused(pattern):
    with pytest.raises(UserError, match="repeats"):
        compile_patterns({"m": pattern})
    assert compile_patterns({"m": r"\d{4}-\d{2}-\d{2} \w{8}(-\w{4}){3}-\w{12} loss=(\S+)"})
