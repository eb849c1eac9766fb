"""What the script is told: its variables, arguments and channels."""

import json
import os
import shutil
import threading

import pytest

from support.files import write_tree

SHOW = """
import json, os, sys
print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}))
"""
# The images leave out the toolkit's gethostname extension, which only its MPI runners use.
TOOLKIT_TRAIN = """
import sys, types
sys.modules.setdefault("gethostname", types.ModuleType("gethostname"))
from sagemaker_training.cli.train import main
main()
"""

ORDINARY_JOBS = {
    "bare": ({}, {}),
    "typical": (
        {
            "epochs": 5,
            "batch-size": 64,
            "lr": 1e-05,
            "optimizer": "adam w",
            "augment": True,
            "resume": None,
            "k": 3,
            "note": "naïve $HOME; 'x'",
            "sagemaker_job_name": "job-1",
            "sagemaker_region": "eu-west-1",
            "sagemaker_container_log_level": 20,
            "sagemaker_custom": "kept apart",
            "_tuning_objective_metric": "loss",
        },
        {
            "current_instance_type": "ml.m5.large",
            "current_group_name": "homogeneousCluster",
            "topology": None,
            "instance_groups": [
                {
                    "instance_group_name": "homogeneousCluster",
                    "instance_type": "ml.m5.large",
                    "hosts": ["127.0.0.1"],
                }
            ],
        },
    ),
}


def seen(host):
    return json.loads(next(line for line in host.stdout().splitlines() if '"argv"' in line))


def with_stored(job, text):
    write_tree(job.leader.tree, {"input/config/hyperparameters.json": text})
    assert job.run() == [0]
    return seen(job.leader)


@pytest.mark.parametrize("name", ORDINARY_JOBS)
def test_variables_and_arguments_equal_those_of_the_toolkit(make_job, runtime, tmp_path, name):
    hyperparameters, resources = ORDINARY_JOBS[name]
    job = make_job(
        SHOW,
        {"sagemaker_program": "train.py", **hyperparameters},
        {"train": tmp_path, "held-out": tmp_path} if hyperparameters else {},
        resources=resources,
        env={"TRAINING_JOB_NAME": "job-1", "SAGEMAKER_METRICS_DIRECTORY": tmp_path / "metrics"},
    )
    assert job.run() == [0]
    ours = seen(job.leader)
    job.command = [runtime.bin / "python", "-c", TOOLKIT_TRAIN]
    assert job.run() == [0]
    assert "sagemaker-training-toolkit" in job.leader.log()
    theirs = seen(job.leader)

    def contract(shown):
        prefixes = ("SM_", "SAGEMAKER_", "CURRENT_HOST")
        return {name: value for name, value in shown["env"].items() if name.startswith(prefixes)}

    assert len(contract(theirs)) > 30
    assert contract(ours) == contract(theirs)
    assert (ours["argv"], ours["cwd"]) == (theirs["argv"], theirs["cwd"])


def test_values_arrive_as_they_were_written(make_job):
    stored = {"version": "1.10", "layers": '[1, {"a": null}]', "empty": '""', "flag": "false"}
    shown = with_stored(make_job(SHOW), json.dumps(stored))
    expected = ["--empty", "", "--flag", "False", "--layers", stored["layers"], "--version", "1.10"]
    assert shown["argv"] == expected == json.loads(shown["env"]["SM_USER_ARGS"])
    assert shown["env"]["SM_HP_VERSION"] == "1.10"
    assert json.loads(shown["env"]["SM_HPS"])["layers"] == [1, {"a": None}]


@pytest.mark.parametrize("in_file", [False, True])
def test_the_default_region_is_the_one_that_boto3_finds(make_job, tmp_path, monkeypatch, in_file):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-north-1")
    if in_file:
        monkeypatch.delenv("AWS_DEFAULT_REGION")
        write_tree(tmp_path, {"home/.aws/config": "[default]\nregion = eu-north-1"})
    job = make_job(SHOW, env={"HOME": tmp_path / "home"})
    assert with_stored(job, "{}")["env"]["SAGEMAKER_REGION"] == "eu-north-1"


def test_the_toolkits_spelling_can_be_restored(make_job):
    job = make_job(SHOW, env={"SAGEDOCK_ARGUMENT_STYLE": "toolkit"})
    shown = with_stored(job, json.dumps({"aa": "1.10", "bb": '["x"]', "cc": '{"p": 1, "q": 2}'}))
    assert shown["argv"] == ["--aa", "1.1", "--bb", "['x']", "--cc", "p=1,q=2"]


def test_a_tree_mounted_by_hand_needs_only_data(make_job):
    job = make_job(SHOW, config=False)
    tree = job.leader.tree
    write_tree(tree, {"input/data/training/a.csv": "1", "input/data/.DS_Store": ""})
    shown = with_stored(job, '\ufeff{\r\n"epochs": 3, "version": 1.10\r\n}'.encode())
    assert shown["argv"] == ["--epochs", "3", "--version", "1.10"]
    assert shown["env"]["SM_CHANNELS"] == '["training"]'
    assert shown["env"]["SM_CHANNEL_TRAINING"] == str(tree / "input/data/training")
    assert shown["env"]["SM_HOSTS"] == '["algo-1"]'
    assert shown["env"]["MASTER_ADDR"] == "127.0.0.1"
    for folder in ("model", "checkpoints", "output/data", "output/intermediate"):
        assert (tree / folder).is_dir()


def test_data_outside_any_channel_gets_a_warning(make_job):
    job = make_job("pass", config=False)
    write_tree(job.leader.tree, {"input/data/a.csv": "1"})
    assert job.run() == [0]
    assert "belong to no channel" in job.leader.stderr()


def test_a_channel_with_no_folder_gets_a_warning(run, tmp_path):
    assert "channels: train." in run("pass", {}, {"train": tmp_path / "absent"}).stderr()


def test_file_fastfile_and_pipe_channels(make_job):
    job = make_job("""
        import os
        for name in ("FILE", "FAST"):
            print(open(os.environ[f"SM_CHANNEL_{name}"] + "/rows").read())
        for epoch in range(2):
            print(open(f"{os.environ['SM_CHANNEL_PIPE']}_{epoch}").read())
    """)
    modes = {"file": "File", "fast": "FastFile", "pipe": "Pipe"}
    config = json.dumps({name: {"TrainingInputMode": mode} for name, mode in modes.items()})
    files = {"config/inputdataconfig.json": config, "data/file/rows": "a", "data/fast/rows": "b"}
    data = write_tree(job.leader.tree / "input", files) / "data"
    for epoch in range(2):
        pipe = data / f"pipe_{epoch}"
        os.mkfifo(pipe)
        threading.Thread(target=pipe.write_text, args=(f"epoch {epoch}",), daemon=True).start()
    assert job.run() == [0]
    assert job.leader.stdout().splitlines() == ["a", "b", "epoch 0", "epoch 1"]
    assert "no folder" not in job.leader.stderr()


@pytest.mark.parametrize(
    ("hyperparameters", "env", "reason"),
    [
        ({"sagemaker_mpi_enabled": "maybe"}, {}, "sagemaker_mpi_enabled is 'maybe'"),
        ({"sagemaker_container_log_level": "loud"}, {}, "sagemaker_container_log_level is"),
        ({"vocabulary": "x" * 200_000}, {}, "The hyperparameters are too long"),
        ({}, {"SAGEDOCK_ARGUMENT_STYLE": "plain"}, "SAGEDOCK_ARGUMENT_STYLE is 'plain'"),
        ({}, {"SAGEDOCK_STOP_TIMEOUT": "soon"}, "SAGEDOCK_STOP_TIMEOUT is 'soon'"),
    ],
    ids=["switch", "log level", "length", "style", "timeout"],
)
def test_a_bad_setting_is_named(run, hyperparameters, env, reason):
    host = run("pass", hyperparameters, env=env, expect=1)
    assert host.failure().startswith(reason)
    assert "Traceback" not in host.log()


def test_a_tree_that_cannot_be_written_is_explained(make_job):
    job = make_job(config=False)
    shutil.rmtree(job.leader.tree)
    job.leader.tree.touch()
    assert job.run() == [1]
    assert "point SAGEMAKER_BASE_DIR" in job.leader.stderr()


def test_tensorflow_is_warned_about_a_model_dir_on_s3(run):
    hyperparameters = {"model_dir": "s3://bucket/job/model"}
    host = run(SHOW, hyperparameters, env={"SAGEDOCK_FRAMEWORK": "tensorflow"})
    assert "model_dir=False" in host.stderr()
    assert seen(host)["argv"] == ["--model_dir", "s3://bucket/job/model"]
    assert "model_dir=False" not in run("pass", hyperparameters).stderr()


def test_each_tensorflow_job_of_a_tuning_run_gets_its_own_model_dir(run):
    hyperparameters = {"model_dir": "/shared", "_tuning_objective_metric": "loss"}
    env = {"SAGEDOCK_FRAMEWORK": "tensorflow", "TRAINING_JOB_NAME": "trial-7"}
    assert seen(run(SHOW, hyperparameters, env=env))["argv"][1] == "/shared/trial-7/model"


def test_train_imports_no_framework(run):
    """This is what keeps its start quick."""
    host = run("pass", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in host.stderr().splitlines()}
    assert "sagemaker_training.params" in imported
    assert not imported & {"torch", "smdebug", "numpy", "paramiko", "pip", "venv"}


def test_the_older_toolkits_shell_can_be_restored_but_runs_nothing(run):
    hyperparameters = {"flag": "", "layers": "64 32", "text": "'$(id) b'"}
    env = {"SAGEDOCK_ARGUMENT_STYLE": "shell"}
    host = run("import json, sys; print(json.dumps(sys.argv[1:]))", hyperparameters, env=env)
    assert json.loads(host.stdout()) == ["--flag", "--layers", "64", "32", "--text", "$(id) b"]
