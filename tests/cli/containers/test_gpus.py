"""`--gpus`, as far as a machine with no GPU can follow it. tests/gpu has the rest."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sagedock as api
from sagedock.containers import Launch, ResourceLimits, docker_options
from sagedock.containers.resources import parse_gpus
from support import containers, nvidia
from support.command import files_in, one_line_error, sagedock
from support.files import write_tree

UUID = "GPU-3a23c669-1f69-c64e-cf85-44e9b07e7a2a"
CPU_IMAGE = "sagedock/pytorch-training:cpu"
REPORTS_ITS_GPUS = """
    import os, pathlib
    seen = os.environ.get("CUDA_VISIBLE_DEVICES", "every one")
    pathlib.Path(os.environ["SM_MODEL_DIR"], "seen").write_text(seen)
"""


@pytest.mark.parametrize(
    ("request_", "devices"),
    [
        (None, ()),
        ("all", ("all",)),
        (2, ("0", "1")),
        ('"device=2, 0"', ("2", "0")),
        (f"device={UUID}", (UUID,)),
    ],
)
def test_dockers_spellings_are_read(request_, devices):
    assert parse_gpus(request_) == devices


@pytest.mark.parametrize(
    "text", ["", "0", "-1", "65", "0,1", "²", "device=", "device=0,0", "device=all", "count=2"]
)
def test_a_bad_value_is_refused_before_anything_starts(text):
    with pytest.raises(api.UserError, match=r"^`gpus` "):
        api.TrainingJob(gpus=text)


def test_a_bad_value_is_a_mistake_in_the_command_line():
    done = sagedock("check", "model.tar.gz", "--gpus=0,1")
    assert "such as device=0,2" in one_line_error(done)
    assert done.returncode == 2


@given(st.text() | st.text('0129,"= GPU-af').map("device={}".format))
def test_no_text_can_add_a_field_to_dockers_option(text):
    try:
        devices = parse_gpus(text)
    except api.UserError:
        return
    assert devices
    assert all(device.replace("-", "").isalnum() for device in devices)


def test_it_picks_the_gpu_image_unless_one_is_named():
    assert api.TrainingJob(framework="chainer", gpus=1).image_name.endswith("chainer-training:gpu")
    assert api.TrainingJob(image="mine", gpus=1).image_name == "mine"


def test_hosts_get_gpus_of_their_own():
    shares = api.TrainingJob(gpus=4, cpus=1, hosts=2).limits.shared_among(2)
    assert shares == [
        ResourceLimits(cpus=1, gpus=("0", "1")),
        ResourceLimits(cpus=1, gpus=("2", "3")),
    ]
    for uneven in ("all", 1, 3):
        with pytest.raises(api.UserError, match="Each of the 2 hosts"):
            api.TrainingJob(gpus=uneven, hosts=2)


@pytest.mark.parametrize(
    ("option", "inherited", "seen"),
    [
        ([], {}, ""),
        (["--gpus=all"], {}, "every one"),
        (["--gpus=device=1,3"], {}, "1,3"),
        (["--gpus=2"], {"CUDA_VISIBLE_DEVICES": "3,1,2"}, "3,1"),
    ],
)
def test_a_process_sees_only_its_gpus(tmp_path, runtime, monkeypatch, option, inherited, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    write_tree(tmp_path, {"train.py": REPORTS_ITS_GPUS})
    # Too new for the driver, and no concern of the image's.
    callers_own_cuda = nvidia.cuda_runtime(tmp_path, "nvidia_cuda_runtime-13.0.96")
    done = sagedock(
        *("train", "train.py", "--runner=process", "--name=job", f"--image={CPU_IMAGE}", *option),
        cwd=tmp_path,
        environment=nvidia.driver(tmp_path, gpus=4) | callers_own_cuda | inherited,
    )
    assert done.returncode == 0, done.stderr
    assert files_in(tmp_path / "sagedock-jobs/job/model.tar.gz") == {"seen": seen}


@pytest.mark.parametrize(
    ("command", "found", "message"),
    [
        (["train"], 0, "CUDA finds no GPU"),
        (["train"], 2, "CUDA finds 2"),
        (["serve", "model", "--port=0"], 0, "CUDA finds no GPU"),
        (["transform", "model", "rows.csv", "out"], 0, "CUDA finds no GPU"),
        (["check", "model"], 0, "CUDA finds no GPU"),
    ],
)
def test_missing_gpus_are_reported_before_any_installation(tmp_path, command, found, message):
    write_tree(tmp_path, {"model/model.pth": "", "rows.csv": "1,2"})
    host = nvidia.driver(tmp_path, gpus=found) | {"SAGEDOCK_CACHE_DIR": str(tmp_path / "cache")}
    done = sagedock(*command, "--runner=process", "--gpus=3", cwd=tmp_path, environment=host)
    assert message in one_line_error(done)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("gpus", [(), ("all",)])
def test_a_default_nvidia_runtime_is_told_to_show_no_gpu_unless_asked(tmp_path, gpus):
    options = docker_options.create_options(
        Launch(["train"], tmp_path, limits=ResourceLimits(gpus=gpus))
    )
    assert ("--env=NVIDIA_VISIBLE_DEVICES=void" in options) == (not gpus)


def test_an_engine_without_that_gpu_is_explained(tmp_path, pytorch_training_image):
    done = sagedock("train", "--image", pytorch_training_image, "--gpus=device=63", cwd=tmp_path)
    assert done.returncode == 1
    assert "Docker cannot provide the GPUs" in done.stderr.splitlines()[-1]
    assert os.listdir(tmp_path / "sagedock-jobs") == []
    assert (
        containers.docker("ps", "--all", "--format={{.Mounts}}", "--no-trunc").count(str(tmp_path))
        == 0
    )


@pytest.mark.parametrize(
    ("text", "count", "devices"), [("all", -1, None), (f"device=2,{UUID}", 0, ["2", UUID])]
)
def test_docker_understands_the_request(pytorch_training_image, text, count, devices):
    options = docker_options._limit_options(ResourceLimits(gpus=parse_gpus(text)))
    container = containers.docker("create", *options, pytorch_training_image).strip()
    try:
        asked = containers.docker("inspect", "-f{{json .HostConfig.DeviceRequests}}", container)
    finally:
        containers.docker("rm", container)
    (request,) = json.loads(asked)
    assert (request["Count"], request["DeviceIDs"]) == (count, devices)
