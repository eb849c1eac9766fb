"""Each fault at each stage of a job. FAULT_SEED picks other runners and other moments."""

import io
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import sagedock as api
from support.command import SAGEDOCK, files_in, sagedock
from support.faults import GATE, Gates, HeldFile, chance_for, labelled, leases, small_disk
from support.files import write_tree
from support.waiting import wait_until

pytestmark = pytest.mark.slow

STAGES = ("downloading", "starting", "training", "stopping", "packing", "uploading")
FAULTS = ("SIGINT", "SIGHUP", "SIGKILL", "full-disk")
SCRIPT = f"""
    {GATE}
    trap 'gate stopping; exit' TERM
    echo weights >"$SM_MODEL_DIR/model" && echo 41 >"$SM_MODEL_DIR/../checkpoints/step" || exit 1
    gate training
"""
DOCKER = f"""
    #!/bin/sh
    {GATE}
    [ "$1" = create ] && gate starting
    exec {shutil.which("docker")} "$@"
"""


@pytest.fixture
def gates(tmp_path):
    gates = Gates(tmp_path / "gates")
    yield gates
    gates.release(*STAGES)


@pytest.fixture
def gated_s3(gates, bucket):
    """A second address for the mock's buckets, whose transfers wait at the gates."""
    mock = DomainDispatcherApplication(create_backend_app)

    def app(request, respond):
        if request["REQUEST_METHOD"] == "HEAD":
            gates.go_through("downloading")
        elif request["PATH_INFO"].endswith(".tar.gz"):  # checkpoints go while it trains, too
            gates.go_through("uploading")
        return mock(request, respond)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()
    server.server_close()


def hold_packing(weights, gates):
    file = HeldFile(weights)
    gates.release("training")
    wait_until(file.is_wanted, "packing")
    return file


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stage", STAGES)
def test_nothing_is_lost_and_nothing_is_left(
    tmp_path, runtime, pytorch_training_image, bucket, gates, gated_s3, stage, fault
):
    chance = chance_for(stage, fault)
    runner = "docker" if stage == "starting" else chance.choice(["docker", "process"])
    write_tree(tmp_path, {"run.sh": SCRIPT, "bin/docker": DOCKER})
    (tmp_path / "bin/docker").chmod(0o755)
    root = f"s3://{bucket.name}"
    bucket.put_object(Key="data/rows", Body=b"1")
    gates.hold(stage, *(["training"] if stage in ("stopping", "packing") else []))

    with small_disk(tmp_path / "disk") as disk, tempfile.TemporaryDirectory() as temporary:
        job = disk.path / "job"
        command = [
            *(*SAGEDOCK, "train", "run.sh", "--name=job", f"--jobs-folder={disk.path}"),
            *(f"--channel=train={root}/data", f"--checkpoints={root}/checkpoints"),
            *(f"--upload={root}", f"--runner={runner}", f"--volume={gates.folder}", "--env=GATES"),
        ]
        variables = {
            "GATES": str(gates.folder),
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "AWS_ENDPOINT_URL": gated_s3,
            "TMPDIR": temporary,
        }
        with subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables) as process:
            first = "training" if stage in ("stopping", "packing") else stage
            wait_until(lambda: gates.reached(first), first)
            if stage == "stopping":
                process.terminate()
                wait_until(lambda: gates.reached(stage), stage)
            weights = job / "running/algo-1/model/model"
            with hold_packing(weights, gates) if stage == "packing" else io.StringIO():
                taken = leases()
                if fault == "full-disk":
                    disk.fill()
                else:
                    process.send_signal(getattr(signal, fault))
                time.sleep(chance.uniform(0, 0.2))
            gates.release(*STAGES)
        disk.free()
        # A call to Docker outlives a command that is killed, and holds its lease meanwhile.
        wait_until(lambda: sagedock("clean").returncode == 0 and not leases(), "a clean machine")

        assert not labelled(taken)
        assert not list(Path(temporary).iterdir())
        assert not [*job.glob("running"), *job.glob(".*")]
        if job.exists():
            assert api.JobResult.load(job).status != "InProgress"
        if gates.reached("training"):
            assert files_in(job / "model.tar.gz") == {"model": "weights\n"}
            assert bucket.Object("checkpoints/step").get()["Body"].read() == b"41\n"
            uploaded = bucket.Object("job/output/model.tar.gz").get()["Body"].read()
            assert uploaded == (job / "model.tar.gz").read_bytes()
        if stage in ("stopping", "packing", "uploading"):
            expected = "Stopped" if stage == "stopping" else "Completed"
            assert api.JobResult.load(job).status == expected
