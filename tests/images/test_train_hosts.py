"""Each launcher on two containers, and what becomes of both when something goes wrong.

tests/training/cluster has every failure of a host, so `make test` runs only one failure and one
stop here for each engine.
"""

import json

import pytest

from support.jobs import ContainerJob
from support.ranks import AVERAGING, OBEDIENT, assert_averaged, order, start_obedient
from support.selection import sample, sample_rows

MPI = {"sagemaker_mpi_enabled": True}
TORCHRUN = {"sagemaker_torch_distributed_enabled": True}
PYTORCH_LAUNCHERS = {
    "once per host": {},
    "mpi": MPI,
    "pytorchddp": {"sagemaker_pytorch_ddp_enabled": True},
    "smdistributed": {"sagemaker_distributed_dataparallel_enabled": True},
    "torch_distributed": TORCHRUN,
}
each_engine = pytest.mark.parametrize("engine", [MPI, TORCHRUN], ids=["mpirun", "torchrun"])

GATHER = """
import json, os
from mpi4py import MPI
names = "RANK LOCAL_RANK WORLD_SIZE SM_CURRENT_HOST MASTER_ADDR NCCL_DEBUG GREETING".split()
print(json.dumps(MPI.COMM_WORLD.allgather([os.environ.get(name) for name in names])))
"""


@pytest.fixture
def two_hosts(pytorch_training_image, tmp_path):
    def make(script, hyperparameters=(), image=pytorch_training_image, hosts=2, **options):
        code = {"train.py": script}
        return ContainerJob(image, tmp_path, code, hyperparameters, hosts=hosts, **options)

    return make


def assert_reason(hosts, start):
    for host in hosts:
        assert host.failure().startswith(start), host.name


@pytest.mark.parametrize("launcher", sample(PYTORCH_LAUNCHERS, "torch_distributed", "mpi"))
def test_gradients_are_averaged_across_hosts(two_hosts, launcher):
    with two_hosts(AVERAGING, PYTORCH_LAUNCHERS[launcher]) as job:
        assert job.run() == [0, 0]
        assert_averaged(job)


@sample_rows("pytorch")
def test_mpi_as_the_sdks_local_mode_would_run_it_under_an_unknown_user(training_image, tmp_path):
    hyperparameters = MPI | {
        "sagemaker_mpi_num_of_processes_per_host": 2,
        "sagemaker_mpi_num_processes": 3,
        "sagemaker_mpi_custom_mpi_options": (
            "--NCCL_DEBUG INFO -x 'GREETING=a b' --mca btl_vader_single_copy_mechanism none"
        ),
    }
    names = ["algo-1-x7k2p", "algo-2-x7k2p"]
    with ContainerJob(
        training_image,
        tmp_path,
        {"train.py": GATHER},
        hyperparameters,
        hosts=names,
        resources={"network_interface_name": "ethwe"},
        user="23456:23456",
        options=["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"],
    ) as job:
        assert job.start(*reversed(job.hosts)).wait() == [0, 0]
        expected = [
            [str(rank), str(rank % 2), "3", names[rank // 2], names[0], "INFO", "a b"]
            for rank in range(3)
        ]
        for host, ranks in zip(job.hosts, (2, 1), strict=True):
            assert [json.loads(line) for line in host.stdout().splitlines()] == [expected] * ranks


def test_mpi_on_one_host_with_no_network(two_hosts):
    with two_hosts(GATHER, MPI | {"sagemaker_mpi_num_of_processes_per_host": 3}, hosts=1) as job:
        assert job.run() == [0]
        assert [rank[0] for rank in json.loads(job.leader.stdout().splitlines()[0])] == list("012")


def test_mpi_among_some_of_the_hosts_with_one_that_gets_no_rank(two_hosts):
    groups = [
        {"instance_group_name": "data", "hosts": ["algo-1"]},
        {"instance_group_name": "workers", "hosts": ["algo-2", "algo-3"]},
    ]
    hyperparameters = MPI | {
        "sagemaker_distribution_instance_groups": ["workers"],
        "sagemaker_mpi_num_processes": 1,
    }
    script = "import os; print(os.environ.get('RANK'))"
    with two_hosts(script, hyperparameters, hosts=3, resources={"instance_groups": groups}) as job:
        assert job.run() == [0, 0, 0]
        assert [host.stdout() for host in job.hosts] == ["None\n", "0\n", ""]


def test_an_option_that_mpirun_refuses_ends_every_host(two_hosts):
    with two_hosts("", MPI | {"sagemaker_mpi_custom_mpi_options": "--no-such-option"}) as job:
        assert job.run() == [1, 143]
        assert all("no-such-option" in host.failure().splitlines()[0] for host in job.hosts)


@each_engine
@pytest.mark.parametrize(
    ("statement", "code", "cause"),
    [
        ("raise ValueError('bad shard')", 1, "ValueError: bad shard"),
        pytest.param(
            "os.kill(os.getpid(), 9)", 137, "SIGKILL: Killed.", marks=pytest.mark.rarely_changed
        ),
    ],
    ids=["raises", "is killed"],
)
def test_a_rank_fails(two_hosts, engine, statement, code, cause):
    with two_hosts(OBEDIENT, engine) as job:
        order(start_obedient(job)[1], statement)
        assert job.wait() == [143, code]
        assert_reason(job.hosts, f"{cause}\ntrain.py (rank 1 on algo-2)")


@pytest.mark.rarely_changed
def test_a_rank_that_aborts_is_named(two_hosts):
    with two_hosts(OBEDIENT, MPI) as job:
        order(start_obedient(job)[1], "MPI.COMM_WORLD.Abort(5)")
        assert job.wait() == [143, 5]
        assert_reason(job.hosts, "train.py (rank 1 on algo-2) exited with code 5")


@pytest.mark.rarely_changed
@each_engine
@pytest.mark.parametrize("victim", [0, 1], ids=["leader", "worker"])
def test_a_host_is_killed(two_hosts, engine, victim):
    with two_hosts(OBEDIENT, engine) as job:
        killed, survivor = start_obedient(job)[victim], job.hosts[1 - victim]
        killed.signal("KILL")
        assert (killed.wait(), survivor.wait()) == (137, 143)
        assert_reason([survivor], f"The host {killed.name} was lost")


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("present", "start"),
    [(0, "The host algo-2 did not join the job"), (1, "The leader algo-1 did not let algo-2 join")],
)
def test_a_host_is_withheld(two_hosts, present, start):
    with two_hosts("", MPI, env={"SAGEDOCK_RENDEZVOUS_TIMEOUT": 1}) as job:
        assert job.start(job.hosts[present]).wait() == [1]
        assert_reason([job.hosts[present]], start)
        assert "does not resolve" in job.hosts[present].failure()


@each_engine
def test_a_stop_lets_every_rank_save(two_hosts, engine):
    with two_hosts(OBEDIENT, engine) as job:
        start_obedient(job)[1].signal("TERM")
        assert job.wait() == [0, 0]
        assert all((host.tree / f"model/saved-{n}").exists() for n, host in enumerate(job.hosts))
        assert [host.failure() for host in job.hosts] == ["", ""]


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("engine", "quick_end"),
    [(MPI, "signal.SIG_DFL"), (MPI, "lambda *_: sys.exit(143)"), (TORCHRUN, "signal.SIG_DFL")],
    ids=["mpirun", "mpirun exits", "torchrun"],
)
def test_a_rank_that_dies_of_a_stop_does_not_cut_anothers_save_short(two_hosts, engine, quick_end):
    # Longer than an engine would leave a rank, or `train` would after a failure.
    slow_save = "lambda *_: (time.sleep(6), (model / 'saved').touch(), os._exit(0))"
    with two_hosts(OBEDIENT, engine) as job:
        for host, handler in zip(start_obedient(job), (slow_save, quick_end), strict=True):
            order(host, f"signal.signal(15, {handler}); (model / 'set').touch(); time.sleep(900)")
            host.wait_for("model/set")
        job.leader.signal("TERM")
        assert job.wait() == [143, 143]
        assert (job.leader.tree / "model/saved").exists()
        assert_reason(job.hosts, "Stopped by SIGTERM")
        assert "(rank 1 on algo-2)" in job.leader.failure()


def test_chainer_uses_mpi_on_two_hosts_unasked(two_hosts, image_of):
    script = """
        import chainermn
        ranks = chainermn.create_communicator("naive")
        print(ranks.rank, ranks.intra_rank, ranks.allreduce_obj(10**ranks.rank))
    """
    slots = {"sagemaker_process_slots_per_host": 2, "sagemaker_num_processes": 3}
    with two_hosts(script, slots, image_of("chainer", "training")) as job:
        assert job.run() == [0, 0]
        lines = [sorted(host.stdout().splitlines()) for host in job.hosts]
        assert lines == [["0 0 111", "1 1 111"], ["2 0 111"]]


@pytest.mark.rarely_changed
def test_multi_worker_mirrored_strategy(two_hosts, image_of):
    script = """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        own = strategy.run(lambda: tf.constant(10.0**strategy.cluster_resolver.task_id))
        print(float(own), float(strategy.reduce("SUM", own, axis=None)))
    """
    switch = {"sagemaker_multi_worker_mirrored_strategy_enabled": True}
    with two_hosts(script, switch, image_of("tensorflow", "training")) as job:
        assert job.run() == [0, 0]
        assert [host.stdout() for host in job.hosts] == ["1.0 11.0\n", "10.0 11.0\n"]


@pytest.mark.rarely_changed
def test_parameter_servers_hold_what_master_and_worker_share(two_hosts, image_of):
    script = """
        import json, os, time
        import tensorflow.compat.v1 as tf
        tf.disable_eager_execution()
        config = json.loads(os.environ["TF_CONFIG"])
        task = config["task"]
        server = tf.train.Server(config["cluster"], task["type"], task["index"])
        with tf.device("/job:ps/task:1"):
            shared = tf.Variable(41, name="shared")
        is_set = tf.is_variable_initialized(shared)
        only_servers = tf.ConfigProto(device_filters=["/job:ps", f"/job:{task['type']}"])
        with tf.Session(server.target, config=only_servers) as session:
            if task["type"] == "worker":
                session.run(shared.initializer)
            while not session.run(is_set):
                time.sleep(0.1)
            print(task["type"], session.run(shared))
    """
    switch = {"sagemaker_parameter_server_enabled": True}
    with two_hosts(script, switch, image_of("tensorflow", "training")) as job:
        assert job.run() == [0, 0]
        assert [host.stdout() for host in job.hosts] == ["master 41\n", "worker 41\n"]
