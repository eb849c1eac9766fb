"""How hosts meet, and how a success, a failure or a stop spreads. Hosts are local processes."""

import json
import socket

import psutil
import pytest

from sagedock_training.cluster.connection import PROTOCOL
from support.files import write_tree
from support.ranks import OBEDIENT, order, start_obedient
from support.waiting import wait_until

pytestmark = pytest.mark.slow


def connect(job, source):
    def attempt():
        try:
            return socket.create_connection((job.leader.name, job.port), 120, (source, 0))
        except ConnectionRefusedError:
            return None

    return wait_until(attempt, "the leader's port")


def introduce(job, connection, **changes):
    hello = {
        "host": "127.0.0.2",
        "protocol": PROTOCOL,
        "list of hosts": [host.name for host in job.hosts],
        "TRAINING_JOB_NAME": "",
    }
    connection.sendall(json.dumps(hello | changes).encode() + b"\n")
    return json.loads(connection.makefile().readline())["refusal"]


def test_hosts_start_in_any_order_and_workers_outlive_the_leaders_save(make_job):
    job = make_job(OBEDIENT, hosts=3)
    leader, *workers = job.hosts
    job.start(*workers)
    for worker in workers:
        wait_until(worker.own_lines, "the worker to look for the leader")
        order(worker, "(model / 'finished').touch()")
    job.start(leader)
    for worker in workers:
        worker.wait_for("model/finished")
    leader.wait_for("model/ready-0")
    assert all(worker.running() for worker in workers)
    order(leader, "pass")
    assert job.wait() == [0, 0, 0]
    assert all((host.tree / "output/success").exists() for host in job.hosts)


def test_a_model_on_any_host_is_enough_to_avoid_the_warning(make_job):
    script = """
        import os
        if os.environ["SM_CURRENT_HOST"].endswith("2"): open(os.environ["SM_MODEL_DIR"] + "/w", "w")
    """
    job = make_job(script, hosts=2)
    assert job.run() == [0, 0]
    assert not any("warning" in host.stderr() for host in job.hosts)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_failed_rank_keeps_its_code_and_the_other_hosts_say_that_they_followed(make_job, rank):
    job = make_job(OBEDIENT, hosts=3)
    culprit = start_obedient(job)[rank]
    write_tree(culprit.tree, {"output/failure": "in my own words"})
    order(culprit, "print('fatal: no labels', file=sys.stderr); sys.exit(7)")
    assert job.wait() == [7 if host is culprit else 143 for host in job.hosts]
    expected = f"in my own words\n\nfatal: no labels\ntrain.py (rank {rank} on {culprit.name})"
    for host in job.hosts:
        assert host.failure().startswith(expected)
        followed = f"{host.name} was stopped because {culprit.name} failed first."
        assert (followed in host.failure()) == (host is not culprit)


def test_a_rank_that_only_lost_its_peer_is_not_blamed_though_it_ends_first(make_job):
    job = make_job(OBEDIENT, hosts=2)
    leader, worker = start_obedient(job)
    order(leader, "print(os.getpid()); raise RuntimeError('Connection closed by peer')")
    pid = wait_until(leader.stdout, "the rank's id").strip()
    wait = f"while os.path.exists('/proc/{pid}'): time.sleep(0.02)"
    order(worker, f"{wait}\nraise ValueError('the true cause')")
    assert job.wait() == [143, 1]
    assert all(host.failure().startswith("ValueError: the true cause") for host in job.hosts)


def test_a_failure_to_prepare_ends_every_host_before_any_script_starts(make_job):
    job = make_job("print('started')", {"sagemaker_program": "train.py"}, hosts=2)
    (job.hosts[1].tree / "code/train.py").unlink()
    assert job.run() == [143, 1]
    for host in job.hosts:
        assert host.failure().startswith("There is no code in")
        assert "This happened on 127.0.0.2" in host.failure()
        assert host.stdout() == ""


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_host_is_named_by_the_others(make_job, victim):
    hosts = start_obedient(make_job(OBEDIENT, hosts=3))
    killed = hosts[victim]
    killed.signal("KILL")
    for host in set(hosts) - {killed}:
        assert host.wait() == 143
        assert host.failure().startswith(f"The host {killed.name} was lost")


@pytest.mark.parametrize("victim", [0, 1])
def test_a_frozen_host_is_noticed_by_its_silence(make_job, victim):
    hosts = start_obedient(make_job(OBEDIENT, hosts=2, env={"SAGEDOCK_HEARTBEAT_TIMEOUT": 8}))
    frozen, other = hosts[victim], hosts[1 - victim]
    frozen.signal("STOP")
    assert other.wait() == 143
    assert f"{frozen.name} was lost, with its ranks: it was silent for 8 s" in other.failure()


@pytest.mark.parametrize("receivers", [[0], [1], [0, 1]])
def test_a_stop_on_any_host_reaches_every_rank(make_job, receivers):
    job = make_job(OBEDIENT, hosts=2)
    hosts = start_obedient(job)
    for receiver in receivers:
        hosts[receiver].signal("TERM")
    assert job.wait() == [0, 0]
    assert all((host.tree / f"model/saved-{n}").exists() for n, host in enumerate(hosts))


def test_a_host_that_dies_during_a_stop_does_not_cut_a_save_short(make_job):
    leader, worker = start_obedient(make_job(OBEDIENT, hosts=2))
    (worker.tree / "code/hold").touch()
    leader.signal("TERM")
    wait_until(lambda: "stopping" in worker.stderr(), "the stop to spread")
    leader.signal("KILL")
    leader.wait()
    (worker.tree / "code/hold").unlink()
    assert worker.wait() == 143
    assert (worker.tree / "model/saved-1").exists()


@pytest.mark.parametrize("alone", [0, 1])
def test_a_stop_ends_the_wait_for_other_hosts(make_job, alone):
    job = make_job("", hosts=2)
    host = job.hosts[alone]
    job.start(host)
    wait_until(host.own_lines, "train to start")
    host.signal("TERM")
    assert host.wait() == 143


@pytest.mark.parametrize(
    ("present", "reason"),
    [
        (0, "The host 127.0.0.2 did not join the job within 1 s: 127.0.0.2 never connected."),
        (1, "The leader 127.0.0.1 did not let 127.0.0.2 join within 1 s: nothing answers"),
    ],
)
def test_a_withheld_host_is_named_with_the_step(make_job, present, reason):
    job = make_job("", hosts=2, env={"SAGEDOCK_RENDEZVOUS_TIMEOUT": 1})
    assert job.start(job.hosts[present]).wait() == [1]
    assert job.hosts[present].failure().startswith(reason)


def test_a_host_that_never_gets_ready_is_named_with_the_step(make_job):
    with socket.create_server(("127.0.0.1", 0)) as silent_s3:
        env = {"S3_ENDPOINT_URL": f"http://127.0.0.1:{silent_s3.getsockname()[1]}"}
        job = make_job("", {"sagemaker_submit_directory": "s3://b/code.tgz"}, hosts=2, env=env)
        leader, worker = job.hosts
        (worker.tree / "code/train.py").unlink()
        job.start(worker)
        wait_until(worker.own_lines, "the worker to look for the leader")
        job.env["SAGEDOCK_RENDEZVOUS_TIMEOUT"] = 8
        assert job.start(leader).wait() == [1, 1]
    assert all("127.0.0.2 did not get ready within 8 s" in host.failure() for host in job.hosts)


def test_the_leader_admits_only_the_jobs_own_hosts(make_job):
    job = make_job("", hosts=2)
    job.start(job.leader)
    for source, changes, refusal in [
        ("127.0.0.9", {}, "connected from 127.0.0.9"),
        ("127.0.0.9", {"host": "127.0.0.9"}, "not one of the job's workers"),
        ("127.0.0.1", {"host": "127.0.0.1"}, "not one of the job's workers"),
        ("127.0.0.2", {"TRAINING_JOB_NAME": "another"}, "TRAINING_JOB_NAME differs"),
        ("127.0.0.2", {"protocol": 0}, "protocol differs"),
    ]:
        with connect(job, source) as connection:
            assert refusal in introduce(job, connection, **changes)
    with connect(job, "127.0.0.9") as wrong_protocol, connect(job, "127.0.0.9"):
        wrong_protocol.sendall(b"GET /ping HTTP/1.1\r\n\r\n")
        assert wrong_protocol.recv(1) == b""
        assert job.start(job.hosts[1]).wait() == [0, 0]


def test_the_check_of_addresses_can_be_turned_off(make_job):
    job = make_job("", hosts=2, env={"SAGEDOCK_RENDEZVOUS_CHECK_ADDRESS": "false"})
    job.start(job.leader)
    with connect(job, "127.0.0.9") as connection:
        assert introduce(job, connection) is None


def test_a_host_joins_once_and_workers_open_no_port(make_job):
    job = make_job(OBEDIENT, hosts=2)
    _, worker = start_obedient(job)
    with connect(job, worker.name) as twin:
        assert "joined already" in introduce(job, twin)
    connections = psutil.Process(worker.train.pid).net_connections()
    assert [connection.status for connection in connections] == ["ESTABLISHED"]


def test_a_taken_port_names_the_setting(make_job):
    job = make_job("", hosts=2)
    with socket.create_server(("127.0.0.1", job.port)):
        assert job.start(job.leader).wait() == [1]
    assert "SAGEDOCK_RENDEZVOUS_PORT" in job.leader.failure()
