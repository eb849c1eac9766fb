"""Our code on whatever framework the machine has, with no image and nothing to install."""

import json
import os
import re
import subprocess

import pytest

from support.averaging import PROGRAMS, assert_alike
from support.containers import CHECKOUT
from support.frameworks import FRAMEWORKS
from support.ports import free_port

OURS = {
    "PYTHONPATH": os.pathsep.join(str(CHECKOUT / folder) for folder in ("compat", "contract")),
    "PYTHONDONTWRITEBYTECODE": "1",
    # TF32 would round too coarsely for weights to be compared.
    "NVIDIA_TF32_OVERRIDE": "0",
}
# Few machines have TorchServe's archiver, and the weights are all that a GPU could spoil.
WITHOUT_THE_ARCHIVER = (
    "import runpy; from common.pytorch import artifact; artifact.write_artifact = artifact.save; "
    "runpy.run_path('train.py', run_name='__main__')"
)
SCORE = """
import pathlib, sys, numpy as np
folder, test = pathlib.Path(sys.argv[1]), np.load(sys.argv[2])
images = test["images"][..., None]
if (folder / "1").exists():
    import tensorflow as tf
    saved = tf.saved_model.load(str(folder / "1"))
    scores = saved.signatures["serving_default"](tf.constant(images, tf.float32))["probabilities"]
else:
    import model
    scores = model.load(folder).score(images)
print(np.mean(np.asarray(scores).argmax(axis=1) == test["labels"]))
"""


def output_of(command, variables=(), folder=None):
    environment = os.environ | OURS | dict(variables)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def test_we_count_the_gpus_that_the_framework_does(python_with, machine, framework):
    found = int(output_of([python_with(framework), "-c", FRAMEWORKS[framework]["gpu"]["count"]]))
    assert found == (0 if machine.is_rehearsal else machine.gpu_count)


def test_the_classifier_trains_on_a_gpu_and_loads_without_one(
    python_with, machine, quadrants, tmp_path, framework
):
    python = python_with(framework, "PIL", *FRAMEWORKS[framework]["gpu"]["modules"])
    program = CHECKOUT / "entrypoints" / framework / "classifier"
    job = {
        "SM_CHANNELS": json.dumps(["train"]),
        "SM_CHANNEL_TRAIN": quadrants,
        "SM_INPUT_DIR": tmp_path / "input",
        "SM_MODEL_DIR": tmp_path / "model",
        "SM_OUTPUT_DATA_DIR": tmp_path / "output",
        "SM_NUM_GPUS": str(machine.gpu_count),
        "TF_USE_LEGACY_KERAS": "1",
    }
    script = ["-c", WITHOUT_THE_ARCHIVER] if framework == "pytorch" else ["train.py"]
    log = output_of([python, *script, "--batch_size=32"], job, program)
    assert f"device={machine.device_name(framework)}" in log

    score = [python, "-c", SCORE, tmp_path / "model", quadrants / "test.npz"]
    accuracy = float(output_of(score, {"CUDA_VISIBLE_DEVICES": ""}, program))
    assert accuracy > 0.9
    reported = float(re.findall(r"test_accuracy=([0-9.]+)", log)[-1])
    assert accuracy == pytest.approx(reported, abs=0.01)


def test_smdistributed_averages_pytorch_gradients(python_with, machine, tmp_path):
    command = [python_with("pytorch"), PROGRAMS / "pytorch_ranks.py"]
    job = {
        "WORLD_SIZE": str(machine.gpu_count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "SM_OUTPUT_DATA_DIR": tmp_path,
    }
    numbers = [str(number) for number in range(machine.gpu_count)]
    ranks = [
        subprocess.Popen(
            command,
            env=os.environ | OURS | job | {"RANK": number, "LOCAL_RANK": number},
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in numbers
    ]
    try:
        logs = [rank.communicate(timeout=600)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert f"Trained on {machine.device_name('pytorch')}" in logs[0]
    assert_alike([tmp_path / f"weights-{number}.npz" for number in numbers], ways=2)
