"""What each launcher gives the script. Open MPI is only in the images, and is tested there."""

import json

import pytest

from sagedock_training.launchers.mpi import daemon_request
from support.ranks import AVERAGING, assert_averaged

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
TORCHRUN = {"sagemaker_torch_distributed_enabled": True}
TWO_PER_HOST = {"sagemaker_mpi_num_of_processes_per_host": 2}
MIRRORED = {"sagemaker_multi_worker_mirrored_strategy_enabled": True}


def environments(job):
    assert job.run() == [0] * len(job.hosts)
    return [json.loads(host.stdout()) for host in job.hosts]


def test_by_default_the_script_runs_once_a_host_and_knows_the_leader(make_job):
    job = make_job(SHOW, hosts=2, resources={"network_interface_name": "ethwe"})
    for host, seen in zip(job.hosts, environments(job), strict=True):
        assert (seen["MASTER_ADDR"], seen["SM_CURRENT_HOST"]) == ("127.0.0.1", host.name)
        assert seen["GLOO_SOCKET_IFNAME"] == seen["NCCL_SOCKET_IFNAME"] == "lo"
        assert not {"RANK", "WORLD_SIZE", "TF_CONFIG"} & set(seen)


@pytest.mark.parametrize("word", [False, "false", "False"])
def test_a_switch_that_is_off_stays_off_however_it_is_spelled(make_job, word):
    (seen,) = environments(make_job(SHOW, {"sagemaker_mpi_enabled": word}))
    assert seen["SM_DISTRIBUTION_INSTANCE_GROUPS"] == "[]"


def test_only_the_chosen_instance_groups_take_part(make_job):
    groups = [
        {"instance_group_name": "data", "hosts": ["127.0.0.1"]},
        {"instance_group_name": "workers", "hosts": ["127.0.0.2", "127.0.0.3"]},
    ]
    hyperparameters = MIRRORED | {"sagemaker_distribution_instance_groups": ["workers"]}
    job = make_job(SHOW, hyperparameters, hosts=3, resources={"instance_groups": groups})
    outsider, *members = environments(job)
    assert "TF_CONFIG" not in outsider
    for index, seen in enumerate(members):
        assert json.loads(seen["TF_CONFIG"]) == {
            "cluster": {"worker": ["127.0.0.2:8890", "127.0.0.3:8890"]},
            "environment": "cloud",
            "task": {"type": "worker", "index": index},
        }


def test_with_no_groups_chosen_a_hosts_own_group_is_its_world(make_job):
    groups = [
        {"instance_group_name": "data", "hosts": ["127.0.0.1"]},
        {"instance_group_name": "workers", "hosts": ["127.0.0.3", "127.0.0.2"]},
    ]
    job = make_job(SHOW, MIRRORED, hosts=3, resources={"instance_groups": groups})
    for host, group in zip(job.hosts, ("data", "workers", "workers"), strict=True):
        path = host.tree / "input/config/resourceconfig.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"current_group_name": group}))
    seen = environments(job)
    assert [json.loads(each["TF_CONFIG"])["cluster"]["worker"] for each in seen] == [
        ["127.0.0.1:8890"],
        *[["127.0.0.3:8890", "127.0.0.2:8890"]] * 2,
    ]
    masters = [json.loads(each["SM_TRAINING_ENV"])["master_hostname"] for each in seen]
    assert masters == [each["MASTER_ADDR"] for each in seen]


def test_one_host_needs_no_parameter_server(make_job):
    (seen,) = environments(make_job(SHOW, {"sagemaker_parameter_server_enabled": True}))
    assert "TF_CONFIG" not in seen


def test_a_parameter_server_that_ends_fails_the_job(make_job):
    """It cannot start here, where there is no TensorFlow."""
    hyperparameters = {"sagemaker_parameter_server_enabled": True}
    job = make_job("import time; time.sleep(900)", hyperparameters, hosts=2)
    assert sorted(job.run()) == [1, 143]
    assert all("the parameter server on 127.0.0." in host.failure() for host in job.hosts)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("sagemaker_mpi_num_of_processes_per_host", 0, "whole number from 1"),
        ("sagemaker_mpi_custom_mpi_options", "-x 'A", "Balance its quotes"),
        ("sagemaker_mpi_custom_mpi_options", "-H 127.0.0.1", "the job decides the hosts"),
    ],
)
def test_a_bad_mpi_setting_is_named(run, name, value, reason):
    failure = run("", {"sagemaker_mpi_enabled": True, name: value}, expect=1).failure()
    assert name in failure
    assert reason in failure


@pytest.mark.parametrize(("own", "ranks"), [({}, 2), ({"sagemaker_process_slots_per_host": 3}, 3)])
def test_chainers_launcher_takes_either_count_of_processes(make_job, own, ranks):
    job = make_job("", {"sagemaker_use_mpi": True} | TWO_PER_HOST | own)
    job.run()  # It fails where the machine has no Open MPI, but only after this line.
    assert f"as {ranks} ranks under Open MPI" in job.leader.stderr()


def test_a_worker_is_sent_only_the_arguments_of_orted():
    line = ["algo-2", "PATH=/usr/bin:$PATH ; /usr/bin/orted", "--daemonize", "-mca", "a", '"b;c d"']
    assert daemon_request(line) == ("algo-2", ["-mca", "a", "b;c d"])


@pytest.mark.slow
def test_torchrun_averages_over_several_ranks_on_each_host(make_job):
    job = make_job(AVERAGING, TORCHRUN | TWO_PER_HOST, hosts=2)
    assert job.run() == [0, 0]
    assert_averaged(job, per_host=2)


@pytest.mark.slow
def test_the_ranks_of_a_host_do_not_break_each_others_lines(run):
    script = """
        import os, sys, torch.distributed as dist
        dist.init_process_group("gloo"); dist.barrier()
        for step in range(2000):
            for stream in (sys.stdout, sys.stderr):
                print("rank", os.environ["RANK"], "step", step, file=stream)
    """
    host = run(script, TORCHRUN | TWO_PER_HOST)
    expected = {f"rank {rank} step {step}" for rank in range(2) for step in range(2000)}
    assert expected <= set(host.stdout().splitlines())
    assert expected <= set(host.stderr().splitlines())


@pytest.mark.slow
def test_a_real_collective_does_not_hide_the_rank_that_failed(make_job):
    script = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo"); dist.barrier()
        if dist.get_rank() == 1:
            raise ValueError("bad shard")
        dist.all_reduce(torch.ones(1))
    """
    job = make_job(script, TORCHRUN, hosts=2)
    assert job.run() == [143, 1]
    expected = "ValueError: bad shard\ntrain.py (rank 1 on 127.0.0.2)"
    assert all(host.failure().startswith(expected) for host in job.hosts)
