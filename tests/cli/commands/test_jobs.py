"""`sagedock jobs`, and the records that it reads."""

import json
import os
from datetime import datetime
from xml.etree import ElementTree

import pytest

import sagedock as api
from support.command import one_line_error, sagedock
from support.files import write_tree

SCRIPT = """
    echo "loss=1"; echo "loss=$SM_HP_RATE"
    [ "$SM_HP_RATE" != nan ]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, runtime):
    project = write_tree(tmp_path_factory.mktemp("project"), {"run.sh": SCRIPT, "data/rows": ""})
    for name, rate in {"a": "10", "b": "nan", "c": "9e-05", "d": "2"}.items():
        secrets = {"hf_token": "hush-hush", "login": {"password": "hush"}, "url": "x://u:hush@h"}
        job = api.TrainingJob(
            source=project / "run.sh",
            name=name,
            channels={"train": project / "data"},
            hyperparameters={"rate": rate, "note": "two\nlines\x1b[2J", **secrets},
            metrics={"loss": r"loss=(\S+)"},
            jobs_folder=project / "sagedock-jobs",
            runner="process",
        )
        api.train(job)
    write_tree(project, {"sagedock-jobs/damaged/job.json": "{"})
    return project


@pytest.mark.parametrize(
    ("options", "order"),
    [([], "abcd"), (["--sort=loss"], "cdab"), (["--sort=rate", "--reverse"], "adcb")],
)
def test_jobs_are_listed_in_order(project, options, order):
    done = sagedock("jobs", *options, cwd=project)
    rows = {row.split()[0]: row for row in done.stdout.splitlines()[1:]}
    assert "".join(rows) == order
    assert {"Completed", "loss=9e-05", "rate=9e-05"} <= set(rows["c"].split())
    assert {"Failed", "loss=nan"} <= set(rows["b"].split())
    assert "\x1b" not in done.stdout
    assert "damaged/job.json" in done.stderr


def test_a_record_says_what_was_asked_and_holds_no_secret(project):
    [record] = json.loads(sagedock("jobs", "a", "--json", cwd=project).stdout)
    assert (record["name"], record["source"]) == ("a", str(project / "run.sh"))
    assert record["channels"] == {"train": str(project / "data")}
    times = [record["times"][name] for name in ("created", "script_started", "ended")]
    assert sorted(times, key=datetime.fromisoformat) == times
    assert "hush" not in (project / "sagedock-jobs/a/job.json").read_text()
    shown = sagedock("jobs", project / "sagedock-jobs/a").stdout.splitlines()
    assert {"entry_point: run.sh", "  rate: 10", "  hf_token: ****"} <= set(shown)


def test_jobs_are_plotted_together(project, tmp_path):
    sagedock("jobs", "a", "d", "--plot", tmp_path / "both.svg", cwd=project)
    chart = ElementTree.parse(tmp_path / "both.svg")
    assert {"loss", "a", "d"} <= {text.text for text in chart.iterfind(".//{*}text")}
    assert len(chart.findall(".//{*}polyline")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["e"], "There is no job e"),
        (["a", "--sort=los"], "Choose from: rate"),
        (["a", "--plot=a.png"], "Name an .svg file"),
    ],
)
def test_a_mistake_is_explained(project, arguments, message):
    assert message in one_line_error(sagedock("jobs", *arguments, cwd=project))


def test_only_a_job_that_did_not_complete_gives_up_its_name(tmp_path, runtime):
    write_tree(tmp_path, {"run.sh": 'exit "$CODE"'})
    train = ["train", "run.sh", "--runner=process", "--name=job"]
    assert sagedock(*train, "--env=CODE=3", cwd=tmp_path).returncode == 3
    assert "--reuse-name" in one_line_error(sagedock(*train, cwd=tmp_path))
    resuming = ["--env=CODE=0", "--channel=base=job:model"]
    assert "would move" in one_line_error(sagedock(*train, *resuming, "--reuse-name", cwd=tmp_path))
    other = sagedock(*train[:-1], "--name=other", *resuming, cwd=tmp_path)
    assert (other.returncode, "whose status is Failed" in other.stderr) == (0, True)
    assert sagedock(*train, "--env=CODE=0", "--reuse-name", cwd=tmp_path).returncode == 0
    assert "completed" in one_line_error(sagedock(*train, "--reuse-name", cwd=tmp_path))
    assert sorted(os.listdir(tmp_path / "sagedock-jobs")) == ["job", "job.1", "other"]
    assert api.JobResult.load(tmp_path / "sagedock-jobs/job.1").exit_code == 3
