"""Two hosts with different data must learn what one process learns from all of it."""

import pytest

from support.averaging import PROGRAMS, assert_alike
from support.jobs import ContainerJob

pytestmark = pytest.mark.rarely_changed

SMDISTRIBUTED = {"sagemaker_distributed_dataparallel_enabled": True}


def prove_averaging(image, folder, program, settings, ways, env=()):
    settings = {"sagemaker_program": program, **settings}
    with ContainerJob(image, folder, PROGRAMS, settings, hosts=2, env=env) as job:
        assert job.run() == [0, 0]
        outputs = [host.tree / "output/data" for host in job.hosts]
        assert_alike([folder / f"weights-{rank}.npz" for rank, folder in enumerate(outputs)], ways)
        return job.leader.log()


@pytest.mark.parametrize(
    ("env", "ways", "proof"),
    [
        ({}, 6, "tf_keras over mpi"),
        ({"SAGEDOCK_COLLECTIVES": "tensorflow"}, 6, "tf_keras over tensorflow"),
        ({"TF_USE_LEGACY_KERAS": "0"}, 5, "keras over mpi"),
    ],
    ids=["mpi", "tensorflow-collectives", "keras-3"],
)
def test_tensorflow_averages_gradients(image_of, tmp_path, env, ways, proof):
    image = image_of("tensorflow", "training")
    log = prove_averaging(image, tmp_path, "tensorflow_ranks.py", SMDISTRIBUTED, ways, env)
    assert f"Trained with {proof}" in log


def test_tensorflow_2_14_averages_gradients(image_of, tmp_path):
    image = image_of("tensorflow", "training", "2.14")
    prove_averaging(image, tmp_path, "tensorflow_ranks.py", SMDISTRIBUTED, ways=6)


def test_chainermn_averages_gradients(image_of, tmp_path):
    prove_averaging(image_of("chainer", "training"), tmp_path, "chainer_ranks.py", {}, ways=1)


@pytest.mark.parametrize("row", [None, "1.13"])
def test_smdistributed_averages_pytorch_gradients(image_of, row, tmp_path):
    image = image_of("pytorch", "training", row)
    prove_averaging(image, tmp_path, "pytorch_ranks.py", SMDISTRIBUTED, ways=2)
