"""What differs on the rows with an older PyTorch or TensorFlow."""

import json
import subprocess
import sys

import pytest

from sagedock.images.prefix import ensure_prefix
from support.datasets import write_fashion_subset
from support.jobs import LocalJob

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

LOADER = """
    import os, pathlib, signal, torch
    if __name__ == "__main__":
        folder, stops = pathlib.Path(os.environ["SM_MODEL_DIR"]), []
        signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
        options = {"num_workers": 2, "multiprocessing_context": os.environ["START"]}
        batches = iter(torch.utils.data.DataLoader(range(10**9), **options))
        next(batches), next(batches)
        (folder / "ready").touch()
        while not stops:
            next(batches)
        for _ in range(300):
            next(batches)
        torch.save(torch.nn.Linear(1, 1), folder / "saved")
"""
RANKS = """
    import smdistributed.dataparallel.torch.torch_smddp, torch
    torch.distributed.init_process_group("smddp")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([torch.distributed.get_rank() + 1.0])).backward()
    print("gradient", model.module.weight.grad.item())
    torch.distributed.barrier()
"""


@pytest.mark.parametrize(("row", "start"), [("1.13", "fork"), ("1.13", "spawn"), ("2.1", "fork")])
def test_a_stop_leaves_data_loader_workers_to_their_parent(row, start, tmp_path):
    runtime = ensure_prefix("pytorch", version=row)
    with LocalJob(runtime, tmp_path, {"train.py": LOADER}, env={"START": start}) as job:
        job.start().leader.wait_for("model/ready")
        job.leader.signal("TERM")
        assert job.wait() == [0]
        assert (job.leader.tree / "model/saved").exists()
        assert job.leader.stderr().count(f"PyTorch {row} is too old for") == 1


@pytest.mark.parametrize("row", ["1.13", "2.1", "2.6"])
def test_torchrun_and_smdistributed_average_gradients(row, tmp_path):
    runtime, settings = (
        ensure_prefix("pytorch", version=row),
        {"sagemaker_torch_distributed_enabled": True},
    )
    with LocalJob(runtime, tmp_path, {"train.py": RANKS}, settings, hosts=2) as job:
        assert job.run() == [0, 0]
        assert all("gradient 1.5" in host.stdout() for host in job.hosts)


@pytest.mark.parametrize(
    ("framework", "row"),
    [("pytorch", "1.13"), ("pytorch", "2.1"), ("tensorflow", "2.14"), ("tensorflow", "2.19")],
)
def test_the_bundled_classifier_trains_under_rules_and_resumes(
    framework, row, fashion_mnist, tmp_path
):
    data = write_fashion_subset(fashion_mnist, tmp_path / "data")
    command = [sys.executable, "-m", "sagedock", "train", "--runner=process"]
    command += [f"--framework={framework}", f"--framework-version={row}", f"--channel=train={data}"]
    command += ["--rule=vanishing_gradient", f"--checkpoints={tmp_path / 'checkpoints'}"]
    for epochs in (1, 2):
        options = [f"--name=run-{epochs}", f"--hyperparameter=epochs={epochs}"]
        subprocess.run([*command, *options], cwd=tmp_path, check=True)
    job = tmp_path / "sagedock-jobs/run-2"
    verdicts = (job / "verdicts.jsonl").read_text().splitlines()
    assert json.loads(verdicts[-1])["status"] == "passed"
    assert "resum" in (job / "train.log").read_text().lower()
