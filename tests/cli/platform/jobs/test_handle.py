"""Jobs that Python starts, watches and stops."""

import threading

import pytest

import sagedock as api
from support.command import files_in
from support.files import write_tree
from support.waiting import wait_until

SCRIPT = """
    trap 'echo "$TRAINING_JOB_NAME" >"$SM_MODEL_DIR/name"; exit' TERM
    echo "I am $TRAINING_JOB_NAME, loss=0.5"
    sleep 600 & wait
"""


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
