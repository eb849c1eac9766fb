"""What Horovod's and smdistributed's TensorFlow calls return on two ranks."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sagedock.images.prefix import ensure_prefix
from support.jobs import ContainerJob

pytestmark = pytest.mark.rarely_changed

TWO_RANKS = {
    "sagemaker_program": "horovod_calls.py",
    "sagemaker_mpi_enabled": True,
    "sagemaker_mpi_num_of_processes_per_host": 2,
}


@pytest.fixture(scope="module", params=[None, "2.14"])
def host(request, image_of, tmp_path_factory):
    image = image_of("tensorflow", "training", request.param)
    programs = Path(__file__).with_name("programs")
    folder, env = tmp_path_factory.mktemp("horovod"), {"SAGEDOCK_COLLECTIVES": "tensorflow"}
    with ContainerJob(image, folder, programs, TWO_RANKS, env=env) as job:
        assert job.run() == [0]
        yield job.leader


@pytest.fixture(scope="module")
def ranks(host):
    return [host.read_json(f"output/data/{rank}.json") for rank in range(2)]


def test_a_late_init_falls_back_on_mpi_and_says_so_once(host):
    assert host.log().count("ran an operation before init(), so gradients travel over MPI") == 1


def test_scripts_can_ask_what_horovod_was_built_with(ranks):
    built = {"cross_rank": 0, "cross_size": 1, "nccl_built": False, "mpi_threads_supported": True}
    assert [rank["built"] for rank in ranks] == [built] * 2


def test_ranks_know_their_place(ranks):
    assert [rank["place"] for rank in ranks] == [[0, 2, 0, 2], [1, 2, 1, 2]]


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_collectives_give_every_rank_the_same_result(ranks, mode):
    expected = {
        **dict.fromkeys(["average", "bfloat16", "compressed", "compressed too"], (1.5, 15)),
        **dict.fromkeys(["sum", "not average", "indexed", "named"], (3, 30)),
        "min": [1, 10],
        "max": [2, 20],
        "scaled": [30, 300],
        "scalar": 1.5,
        "integers": [1, 15],
        "half": np.float16([4500, 45000]),  # the sum is beyond float16
        "empty": [],
        "sparse": [0.5, 1, 0],
        "grouped": [[3, 30], [6, 60]],
        "uneven gather": [1, 2, 20],
        "broadcast": [2, 20],
        "broadcast scalar": 2,
        "broadcast text": 2,
    }
    expected = {name: np.array(value).tolist() for name, value in expected.items()}
    assert [rank[mode] for rank in ranks] == [expected, expected]


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_gradients_flow_through_collectives(ranks, mode):
    assert [rank[f"{mode} gradients"] for rank in ranks] == [
        {"allreduce": [1.5, 1.5], "allgather": [1, 2], "broadcast": [0, 0]},
        {"allreduce": [1.5, 1.5], "allgather": [3, 4], "broadcast": [1.5, 1.5]},
    ]


def test_objects_are_exchanged(ranks):
    assert [rank["objects"] for rank in ranks] == [[{"from": 1}, ["rank 0", "rank 1"]]] * 2


def test_tape_keeps_the_structure_of_its_sources(ranks):
    expected = {"used": 1.5, "unused": None, "more": [3, [4.5]]}
    assert [rank["tape"] for rank in ranks] == [expected, expected]


@pytest.mark.parametrize(
    ("options", "shared", "local"),
    [
        ("scaled", 1.50015, 0.50005),
        ("unscaled", 1.50015, 1.0001),
        ("compressed", 1.5, 0.50005),
        ("divided to nothing", 0, 0.50005),
    ],
)
def test_tapes_and_optimizers_honour_their_options(ranks, options, shared, local):
    for number, rank in enumerate(ranks, 1):
        for gradients in rank["arguments"][options]:
            assert gradients == pytest.approx([shared, local * number], rel=1e-6)


def test_a_local_variable_is_not_broadcast(ranks):
    kernels, biases = zip(*(rank["arguments"]["local bias"] for rank in ranks), strict=True)
    assert (kernels[0], biases) == (kernels[1], ([0], [1]))


def test_newer_optimizers_have_their_momentum_corrected_too(ranks):
    ends = ranks[0]["arguments"]["velocity"]
    assert ends["uncorrected"] == pytest.approx(-1 - 0.8 - 0.5)
    assert ends["SGD"] == pytest.approx([-1 - 0.4 - 0.5] * 2)
    assert ends["RMSprop"][0] == pytest.approx(ends["RMSprop"][1], rel=1e-5)


def test_learning_rate_warms_up_and_then_follows_its_schedule(ranks):
    assert ranks[0]["keras"]["rates"] == pytest.approx([0.5, 0.6, 0.7, 0.8, 0.8, 0.8, 0.08, 0.08])


def test_momentum_is_corrected_for_one_step(ranks):
    np.testing.assert_allclose(ranks[0]["keras"]["corrected"], [[0.05, 0.4], [0.05, 0.8]], 1e-6)


def test_metrics_are_averaged(ranks):
    own = [rank["keras"]["own losses"] for rank in ranks]
    assert own[0] != pytest.approx(own[1])
    for rank in ranks:
        assert rank["keras"]["losses"] == pytest.approx(np.mean(own, axis=0))


def test_a_model_built_by_its_first_step_is_broadcast(ranks):
    assert ranks[0]["keras"]["weights"] == ranks[1]["keras"]["weights"]


def test_a_loaded_model_resumes_and_still_averages(ranks):
    first, second = (rank["keras"] for rank in ranks)
    assert first["loaded steps"] == 9
    assert first["loaded weights"] == second["loaded weights"] != first["weights"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("before init", "ValueError: The ranks are not initialized. Call init() first."),
        ("unlike sizes", "sum of 1 float32 values, but rank 1 is at the sum of 2 float32 values"),
        ("unlike calls", "but rank 1 is at the broadcast"),
        ("unlike names", "named 'accuracy'"),
        ("unlike indexes", "named 'parameter 1'"),
        ("average and op", "Give only op"),
        ("divided sum", "only with op=Average"),
        ("no such root", "root_rank is 2, but the ranks are 0 to 1"),
        ("graph mode", "use tf.function"),
        ("old optimizer", "takes a Keras optimizer, not AdamOptimizer"),
        ("accumulation", "backward_passes_per_step=2 is not supported"),
    ],
)
def test_mistakes_are_named_on_every_rank(ranks, mistake, message):
    for rank in ranks:
        assert message in rank[mistake]


def test_a_rank_does_not_wait_for_one_that_has_ended(ranks):
    assert "Rank 1 has ended, but rank 0 needs it" in ranks[0]["a step too many"]


@pytest.mark.slow
def test_a_lone_process_needs_no_mpi():
    program = """
import json, sys, horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
weight = tf.Variable(3.0)
hvd.broadcast_variables([weight], 0)
with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
    loss = hvd.allreduce(weight**2)
gradient = float(tape.gradient(loss, weight))
uses_mpi = "mpi4py" in sys.modules
print(json.dumps([hvd.rank(), hvd.size(), gradient, hvd.allgather_object(5), uses_mpi]))
"""
    prefix = ensure_prefix("tensorflow")
    output = subprocess.check_output([prefix.bin / "python", "-c", program], env=prefix.environment)
    assert json.loads(output) == [0, 1, 6, [5], False]


def test_horovod_for_pytorch_names_the_fix():
    with pytest.raises(ImportError, match="DistributedDataParallel"):
        from horovod import torch  # noqa: F401
