"""Training on every GPU of the machine, through `sagedock.train`."""

import json
import re
import tarfile

import numpy as np
import pytest

import sagedock
from support.averaging import PROGRAMS, assert_alike
from support.files import write_tree
from support.frameworks import FRAMEWORKS

# TF32 would round too coarsely for weights to be compared.
VARIABLES = {"NCCL_DEBUG": "INFO", "NVIDIA_TF32_OVERRIDE": "0"}
QUICK = {"epochs": 2, "batch_size": 32}


@pytest.fixture
def train(machine, options_for, tmp_path):
    """Runs a job with the launcher's own count of processes. Returns its folder and its log."""

    def run(framework, distribution=None, **fields):
        job = sagedock.TrainingJob(
            jobs_folder=tmp_path,
            distribution=distribution or FRAMEWORKS[framework]["gpu"]["distribution"],
            processes_per_host=machine.gpu_count if machine.is_rehearsal else None,
            environment=VARIABLES,
            **options_for(framework, "training"),
            **fields,
        )
        result = sagedock.train(job)
        assert result.status == "Completed", result.reason
        log = result.folder.log.read_text()
        assert "runs on the CPU" not in log
        if machine.gpu_count > 1:
            assert ("NCCL INFO" in log) != machine.is_rehearsal
        return result.folder, log

    return run


def served_accuracy(model, quadrants, options):
    test = np.load(quadrants / "test.npz")
    with sagedock.Endpoint(model, **options) as endpoint:
        answer = endpoint.invoke(json.dumps({"instances": test["images"].tolist()})).json()
    labels = answer.get("labels") or [row["labels"] for row in answer["predictions"]]
    return np.mean(labels == test["labels"])


@pytest.mark.parametrize(
    ("framework", "program", "settings"),
    [
        ("pytorch", "classifier", {}),
        ("pytorch", "pruning", {"rounds": 1, "accuracy_floor": 0.5}),
        ("tensorflow", "classifier", {}),
        ("chainer", "classifier", {}),
    ],
)
def test_a_bundled_program_trains_on_gpus_and_serves_on_either_device(
    train, machine, options_for, quadrants, framework, program, settings
):
    folder, log = train(
        framework,
        entry_point=program,
        channels={"train": quadrants},
        hyperparameters=QUICK | settings,
    )
    assert f"processes={machine.gpu_count} device={machine.device_name(framework)}" in log
    assert program != "pruning" or "Kept round=1" in log
    for on_gpus in (True, False):
        options = options_for(framework, "inference", on_gpus)
        assert served_accuracy(folder.model, quadrants, options) > 0.9


def test_we_count_the_gpus_that_the_framework_does(options_for, machine, framework, tmp_path):
    counts = FRAMEWORKS[framework]["gpu"]["count"].replace("print(", "found = (")
    script = f"{counts}\nimport os\nprint('counted', found, 'of', os.environ['SM_NUM_GPUS'])"
    source = write_tree(tmp_path / "source", {"count.py": script})
    job = sagedock.TrainingJob(
        source=source,
        entry_point="count.py",
        jobs_folder=tmp_path,
        **options_for(framework, "training"),
    )
    gpus = 0 if machine.is_rehearsal else machine.gpu_count
    assert f"counted {gpus} of {gpus}" in sagedock.train(job).folder.log.read_text()


def test_a_job_resumes_on_gpus(train, framework, quadrants, tmp_path):
    job = {"channels": {"train": quadrants}, "checkpoints": tmp_path / "kept"}
    train(framework, hyperparameters=QUICK, **job)
    _, log = train(framework, hyperparameters=QUICK | {"epochs": 3}, **job)
    assert "Resuming after step" in log
    assert float(re.search(r"epoch=3 .*test_accuracy=([0-9.]+)", log)[1]) > 0.9


@pytest.mark.parametrize(("framework", "ways"), [("pytorch", 2), ("tensorflow", 6), ("chainer", 1)])
def test_the_data_parallel_libraries_average_gradients(train, machine, tmp_path, framework, ways):
    folder, log = train(framework, "mpi", source=PROGRAMS, entry_point=f"{framework}_ranks.py")
    assert re.search(f"Trained .*on {machine.device_name(framework)}", log)
    with tarfile.open(folder.output) as archive:
        archive.extractall(tmp_path, filter="data")
    assert_alike([tmp_path / f"weights-{rank}.npz" for rank in range(machine.gpu_count)], ways)
