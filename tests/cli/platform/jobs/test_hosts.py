"""`sagedock train --hosts`."""

import subprocess
import sys

import pytest

import sagedock as api
from sagedock.platform.jobs.outputs import merge
from sagedock.storage.links import Walk
from support.command import files_in, sagedock
from support.files import write_tree

SUMS_ITS_SHARD = """
    import os, pathlib
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    host, model = os.environ["SM_CURRENT_HOST"], pathlib.Path(os.environ["SM_MODEL_DIR"])
    files = sorted(pathlib.Path(os.environ["SM_CHANNEL_TRAIN"]).rglob("*.txt"))
    total = torch.tensor(sum(int(path.read_text()) for path in files))
    dist.all_reduce(total)
    (model / host).write_text(" ".join(path.stem for path in files))
    (model / "total").write_text(str(total.item()))
    (model / "contested").write_text(host)
    print("total", total.item())
    dist.destroy_process_group()
"""


def test_two_hosts_share_a_channel_and_their_outputs_merge(tmp_path, pytorch_training_image):
    data = {"data/a.txt": "1", "data/b.txt": "20", "elsewhere/c.txt": "300"}
    write_tree(tmp_path, {"train.py": SUMS_ITS_SHARD, **data})
    (tmp_path / "data/more").symlink_to("../elsewhere")
    done = sagedock(
        *("train", "train.py", "--name=job", "--hosts=2", "--distribution=torch_distributed"),
        *("--channel=train=data", "--shard=train"),
        cwd=tmp_path,
    )

    assert done.returncode == 0, done.stderr
    job = tmp_path / "sagedock-jobs/job"
    assert files_in(job / "model.tar.gz") == {
        "algo-1": "a c",
        "algo-2": "b",
        "total": "321",
        "contested": "algo-1",
    }
    assert "both wrote model/contested" in done.stderr
    assert "model/total" not in done.stderr
    assert (job / "collisions/algo-2/model/contested").read_text() == "algo-2"
    for log in (done.stdout, (job / "train.log").read_text()):
        assert {"algo-1 | total 321", "algo-2 | total 321"} <= set(log.splitlines())


def test_one_hosts_failure_is_the_jobs_reason(tmp_path, pytorch_training_image):
    script = """
        import os, time
        if os.environ["SM_CURRENT_HOST"] == "algo-2":
            raise ValueError("bad shard")
        time.sleep(600)
    """
    source = write_tree(tmp_path / "code", {"train.py": script})
    result = api.train(api.TrainingJob(source=source, hosts=2, jobs_folder=tmp_path / "jobs"))
    assert result.status == "Failed"
    assert "ValueError: bad shard" in result.reason
    assert all(result.exit_codes.values())


def test_a_channel_with_too_few_files_is_not_sharded(tmp_path, runtime):
    data = write_tree(tmp_path / "data", {"only.csv": ""})
    job = api.TrainingJob(
        channels={"train": data}, shard=["train"], hosts=2, jobs_folder=tmp_path, runner="process"
    )
    with pytest.raises(api.UserError, match="too few files to shard over 2 hosts"):
        api.train(job)


def test_merging_loses_nothing(tmp_path):
    first = write_tree(tmp_path / "first", {"folder/a": "1", "clash/file": "2", "other": "3"})
    second = write_tree(tmp_path / "second", {"folder/b": "4", "clash": "5", "other/file": "6"})
    walks = {"algo-1": Walk(str(first)), "algo-2": Walk(str(second))}

    merged, collided = merge("model", walks, tmp_path / "aside")
    assert collided == ["model/clash", "model/other"]
    texts = {name: path.read_text() for name, path in merged if path.is_file()}
    assert texts == {"clash/file": "2", "folder/a": "1", "folder/b": "4", "other": "3"}
    assert (tmp_path / "aside/algo-2/model/clash").read_text() == "5"
    assert (tmp_path / "aside/algo-2/model/other/file").read_text() == "6"


def test_the_first_failure_gives_the_exit_code(tmp_path, pytorch_training_image):
    """Another image's hosts know nothing of each other, so the first is stopped."""
    program = """
        #!/bin/sh
        trap 'exit 143' TERM
        [ "$(hostname)" = algo-2 ] && exit 3
        sleep 600 & wait
    """
    (write_tree(tmp_path / "bin", {"train": program}) / "train").chmod(0o755)
    impatient = (
        "import sys; from sagedock.containers import hosts; from sagedock.commands import main; "
        "hosts.SECONDS_TO_FOLLOW_A_FAILURE = 0; sys.exit(main.main())"
    )
    options = ["--name=job", "--hosts=2", "--volume=bin:/mine:ro", "--env=PATH=/mine:/usr/bin"]
    done = subprocess.run([sys.executable, "-c", impatient, "train", *options], cwd=tmp_path)
    assert done.returncode == 3
    result = api.JobResult.load(tmp_path / "sagedock-jobs/job")
    assert result.exit_codes == {"algo-2": 3, "algo-1": 143}
    assert result.reason == "algo-2 exited with code 3"
