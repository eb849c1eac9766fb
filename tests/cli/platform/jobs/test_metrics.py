import csv
from xml.etree import ElementTree

import sagedock as api
from support.command import sagedock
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
    assert "loss: 0.2 (from 0.2 to 0.9, n=3)" in done.stderr
    assert "absent: no line of the log gave a number" in done.stderr
    assert api.JobResult.load(job).metrics == {"loss": 0.2, "<b>&accuracy": 0.75}
    rows = csv.DictReader((job / "metrics.csv").read_text().splitlines())
    assert [row["value"] for row in rows if row["metric"] == "loss"] == ["0.9", "0.5", "0.2"]

    chart = ElementTree.parse(job / "metrics.svg")
    assert {"loss", "<b>&accuracy"} <= {text.text for text in chart.iterfind(".//{*}text")}
    curves = [line.get("points").split() for line in chart.iterfind(".//{*}polyline")]
    heights = [float(point.split(",")[1]) for point in max(curves, key=len)]
    assert len(heights) == 3
    assert heights == sorted(heights), "a falling loss goes down the page"
