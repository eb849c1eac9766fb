"""Jobs that Python starts, watches and stops."""

import threading

import pytest

import sagedock as api
from sagedock.cancellation import Cancelled, cancelled_by
from sagedock.images.engine import inspect_image, variables_of
from sagedock.platform.jobs.source import stage_source
from sagedock_contract.paths import END_OF_JOB_MARKER
from support.command import files_in
from support.faults import leases
from support.files import write_tree
from support.selection import sample_runners
from support.waiting import wait_until

SCRIPT = """
    trap 'echo "$TRAINING_JOB_NAME" >"$SM_MODEL_DIR/name"; exit' TERM
    echo "I am $TRAINING_JOB_NAME, loss=0.5"
    sleep 600 & wait
"""


@sample_runners
def test_two_jobs_run_side_by_side_whatever_their_listeners_do(tmp_path, runner, capfd):
    source = write_tree(tmp_path / "code", {"run.sh": SCRIPT})
    heard, released = {"first": [], "second": []}, threading.Event()

    def start(name, nuisance):
        job = api.TrainingJob(
            source=source,
            name=name,
            jobs_folder=tmp_path,
            runner=runner,
            metrics={"loss": r"loss=(\S+)"},
        )
        return api.start_training(job, nuisance, heard[name].append)

    with (
        start("first", lambda _: released.wait()) as first,
        start("second", lambda _: 1 / 0) as second,
    ):
        assert api.JobResult.load(first.folder.path).status == first.status == "InProgress"
        wait_until(lambda: first.metrics == second.metrics == {"loss": 0.5}, "both scripts")
        first.stop("Enough")
        assert (first.wait().status, first.wait().reason) == ("Stopped", "Enough")
        with pytest.raises(TimeoutError):
            second.wait(0.1)
    released.set()

    for name, handle in (("first", first), ("second", second)):
        handle.flush()
        assert files_in(handle.wait().folder.model) == {"name": f"{name}\n"}
        assert f"I am {name}" in handle.log.read_text()
        output = [e.data for e in heard[name] if isinstance(e, api.Output) and e.stream == "stdout"]
        assert b"".join(output).decode() == f"I am {name}, loss=0.5\n"
        changes = [e.status for e in heard[name] if isinstance(e, api.StatusChange)]
        assert changes == ["InProgress", "Stopping", "Stopped"]
    assert capfd.readouterr() == ("", "")


def test_an_error_names_an_argument_and_not_a_flag():
    with pytest.raises(api.UserError, match="Name one with `rules`"):
        api.TrainingJob(stop_on_rule=True)


def test_a_stop_that_comes_before_train_can_hear_it_is_repeated(tmp_path, pytorch_training_image):
    slow_start = """
        #!/bin/sh
        trap 'missed=1' TERM
        echo starting
        until [ "$missed" ]; do sleep 0.02; done
        PATH=${PATH#*:} exec train
    """
    (write_tree(tmp_path / "bin", {"train": slow_start}) / "train").chmod(0o755)
    path = variables_of(inspect_image(pytorch_training_image))["PATH"]
    job = api.TrainingJob(
        source=write_tree(tmp_path / "code", {"run.sh": "sleep 600"}),
        jobs_folder=tmp_path,
        volumes=[f"{tmp_path}/bin:/mine:ro"],
        environment={"PATH": f"/mine:{path}"},
    )
    with api.start_training(job) as handle:
        wait_until(lambda: handle.log.exists() and handle.log.read_text(), "the container")
    assert handle.wait().exit_codes == {"algo-1": 143}


def test_a_kill_ends_the_wait_for_a_rule(tmp_path, runtime):
    write_tree(tmp_path, {"run.sh": "true", "rules/slow.py": "import time; time.sleep(600)"})
    job = api.TrainingJob(
        source=tmp_path / "run.sh",
        jobs_folder=tmp_path,
        runner="process",
        rules=[f"{tmp_path}/rules/slow.py:Slow"],
    )
    with api.start_training(job) as handle:
        wait_until((handle.folder.tensors / END_OF_JOB_MARKER).exists, "the script's end")
        handle.kill()
        assert handle.wait(120).status == "Completed"


def test_a_stop_ends_the_copying_of_code(tmp_path):
    stopped = threading.Event()
    stopped.set()
    with cancelled_by(stopped), pytest.raises(Cancelled):
        stage_source(write_tree(tmp_path / "code", {"train.py": ""}), tmp_path / "copy", [], None)


def test_any_error_before_the_start_frees_the_name(tmp_path, runtime):
    source = write_tree(tmp_path / "code", {"run.sh": ""})
    job = api.TrainingJob(
        source=source, name="job", jobs_folder=tmp_path, runner="process", environment={"A": "\0"}
    )
    with pytest.raises(ValueError, match="null byte"):
        api.train(job)
    assert not (tmp_path / "job").exists()
    assert not leases()
