"""What `train` must do as PID 1, under any user, and within a container's limits."""

import pytest

from support.containers import output_of
from support.files import write_tree
from support.jobs import ContainerJob
from support.packages import wheel
from support.selection import OLDER_IN_CI, sample_rows

STRANGER = "23456:23456"
LOCKED_DOWN = ["--read-only", "--tmpfs=/tmp:exec", "--cap-drop=ALL"]


@sample_rows("pytorch", OLDER_IN_CI)
def test_pid_1_reaps_orphans_and_passes_a_stop_on(training_image, tmp_path):
    script = """
        import os, signal, subprocess, sys, time
        def save(*_):
            open("/opt/ml/checkpoints/saved", "w")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        orphan = int(subprocess.check_output("sleep 0.1 >&- & echo $!", shell=True))
        while os.path.exists(f"/proc/{orphan}"):
            time.sleep(0.02)
        print(os.getppid())
        open("/opt/ml/model/ready", "w")
        time.sleep(900)
    """
    with ContainerJob(training_image, tmp_path, {"train.py": script}) as job:
        host = job.start().leader
        host.wait_for("model/ready")
        assert host.train.stop() == 0
        assert host.stdout() == "1\n"
        assert (host.tree / "checkpoints/saved").exists()


@sample_rows("pytorch", OLDER_IN_CI)
def test_an_unknown_user_installs_read_only_code_on_a_read_only_root(training_image, tmp_path):
    script = """
        import getpass, os, pathlib, extra, mine, sagemaker_containers
        (pathlib.Path.home() / getpass.getuser()).touch()
        channels = sagemaker_containers.training_env().channel_input_dirs
        print(extra.VERSION, os.listdir(channels["a"]))
        raise SystemExit(3)
    """
    code = {
        "train.py": script,
        "requirements.txt": "extra\nopencv-python",
        "setup.py": "import setuptools; setuptools.setup(name='mine', package_dir={'': 'src'})",
        "src/mine.py": "import cv2",
        **wheel("wheels", "extra", "2"),
    }
    options = [*LOCKED_DOWN, f"--volume={tmp_path}/algo-1/code:/opt/ml/code:ro"]
    channels = {"a": write_tree(tmp_path / "data", {"rows": ""})}
    settings = {"options": options, "user": STRANGER, "config": False}
    with ContainerJob(training_image, tmp_path, code, {}, channels, **settings) as job:
        assert job.run() == [3]
        assert job.leader.stdout() == "2 ['rows']\n"
        assert job.leader.failure().startswith("train.py exited with code 3")


@pytest.mark.parametrize("user", ["0:0", STRANGER])
def test_data_is_all_that_need_be_mounted(pytorch_training_image, tmp_path, user):
    script = (
        "import os; open(os.environ['SM_MODEL_DIR'] + '/w', 'w'); print(os.environ['SM_CHANNELS'])"
    )
    write_tree(tmp_path, {"code/train.py": script, "data/rows": ""})
    mounts = [f"-v={tmp_path}/code:/opt/ml/code:ro", f"-v={tmp_path}/data:/opt/ml/input/data/a:ro"]
    assert output_of(pytorch_training_image, "train", [*mounts, f"--user={user}"]) == '["a"]\n'


def test_running_out_of_memory_is_named(pytorch_training_image, tmp_path):
    code = {"train.py": "hoard = [b'x' * 2**24 for _ in range(100)]"}
    options = ["--memory=300m", "--memory-swap=300m"]
    with ContainerJob(pytorch_training_image, tmp_path, code, options=options) as job:
        assert job.run() == [137]
        assert job.leader.failure().startswith("Out of memory")
        assert "300 MiB" in job.leader.failure()


def test_too_little_shared_memory_is_named(pytorch_training_image, tmp_path):
    script = """
        import torch
        list(torch.utils.data.DataLoader([torch.ones(2**20)] * 8, batch_size=4, num_workers=1))
    """
    code, options = {"train.py": script}, ["--shm-size=2m"]
    with ContainerJob(pytorch_training_image, tmp_path, code, options=options) as job:
        assert job.run() == [1]
        assert job.leader.failure().startswith("Too little shared memory: /dev/shm holds 2 MiB")
