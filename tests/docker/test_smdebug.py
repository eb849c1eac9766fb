"""The patched smdebug with PyTorch. Keras's half is in tests/images/test_debug_keras.py."""

import json
import pickle
import subprocess
from pathlib import Path

import pytest

from support.files import write_tree

pytestmark = pytest.mark.rarely_changed

PROGRAMS = Path(__file__).parents[1] / "debugger/programs"

HOOKED = """
import os, signal, sys, torch, smdebug.pytorch as smd

hook = smd.Hook.create_from_json_file()
model, criterion = torch.nn.Linear(2, 1), torch.nn.MSELoss()
hook.register_module(model)
hook.register_loss(criterion)
hook.set_mode(smd.modes.TRAIN)

def step(target=0.0):
    criterion(model(torch.ones(2)), torch.tensor([target])).backward()
"""
READ = """
import json, sys
from smdebug.trials import create_trial

trial = create_trial(sys.argv[1])
target = trial.tensor("MSELoss_input_1")
values = {w: [target.value(s, worker=w).item() for s in trial.steps()] for w in trial.workers()}
print(json.dumps(values))
"""
TARGETS = {"save_interval": "1", "include_regex": "Loss_input_1"}


@pytest.fixture(scope="module")
def cases(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    subprocess.run(
        [runtime.bin / "python", "-B", PROGRAMS / "capture_pytorch.py", folder],
        env=runtime.environment | {"SMDEBUG_TRAINING_END_DELAY_REFRESH": "0"},
        check=True,
    )
    return pickle.loads((folder / "results.pickle").read_bytes())


@pytest.fixture
def python(runtime, tmp_path):
    """Runs a script as a job whose /opt/ml is tmp_path."""

    def run(script, *arguments, config=None, launcher=(), **variables):
        files = {"script.py": script}
        if config:
            files["input/config/debughookconfig.json"] = json.dumps(config).encode("utf-8-sig")
        write_tree(tmp_path, files)
        job = {"SAGEMAKER_BASE_DIR": str(tmp_path), "TRAINING_JOB_NAME": "test"}
        return subprocess.run(
            [runtime.bin / "python", *launcher, "script.py", *arguments],
            env=runtime.environment | job | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run


def targets_by_worker(python):
    return json.loads(python(READ, "output/tensors").stdout.splitlines()[-1])


def scalars(case):
    return {key: value.item() for key, value in case["saved"].items()}


@pytest.mark.parametrize(("name", "count"), [("float32", 30), ("bfloat16", 30), ("other_types", 6)])
def test_tensors_read_back_are_bit_identical_to_independent_copies(cases, name, count):
    copies, saved = cases[name]["copies"], cases[name]["saved"]
    assert len(copies) == count
    for key, copy in copies.items():
        assert (saved[key].dtype, saved[key].shape) == (copy.dtype, copy.shape), key
        assert saved[key].tobytes() == copy.tobytes(), key


def test_tensorboard_reads_the_export(cases):
    exported, saved = cases["tensorboard"]["copies"], cases["tensorboard"]["saved"]
    loss = "CrossEntropyLoss_output_0"
    assert exported["scalars"] == {
        loss: [saved[loss, "TRAIN", step] for step in range(3)],
        "scalar/size": [7],
    }
    assert "weights/Sequential_0.weight" in exported["histograms"]


def test_every_scalar_keeps_its_own_step_and_mode(cases):
    assert scalars(cases["scalars_between_saved_steps"]) == {
        ("scalar/before", "TRAIN", 0): 9,
        ("scalar/total", "TRAIN", 0): 1,
        ("scalar/total", "EVAL", 0): 2,
        ("scalar/total", "TRAIN", 1): 3,
        ("scalar/total", "EVAL", 1): 4,
    }


def test_scalars_alone_make_steps(cases):
    assert scalars(cases["scalars_alone"]) == {
        ("scalar/value", "GLOBAL", step): step + 1 for step in range(3)
    }


def test_with_no_config_only_a_script_that_asks_gets_a_hook_and_its_metrics(python, tmp_path):
    script = (
        "import logging, smdebug.pytorch\n"
        "assert smdebug.pytorch.get_hook(create_if_not_exists=True) is None\n"
        f"{HOOKED}\nstep()\nhook.save_scalar('accuracy', 0.5, sm_metric=True)\n"
        "assert not logging.getLogger().handlers"
    )
    done = python(script, SAGEMAKER_METRICS_DIRECTORY="metrics")
    assert done.returncode == 0, done.stderr
    [index] = tmp_path.glob("output/tensors/index/*/*.json")
    assert "MSELoss_output_0" in index.read_text()
    [metrics] = tmp_path.glob("metrics/*.json")
    records = {r["MetricName"]: r for r in map(json.loads, metrics.read_text().splitlines())}
    assert set(records) == {"MSELoss_output_0_TRAIN", "scalar/accuracy_TRAIN"}
    assert records["scalar/accuracy_TRAIN"]["Value"] == 0.5
    assert records["scalar/accuracy_TRAIN"]["IterationNumber"] == 0


def test_a_trial_cut_short_by_a_kill_still_opens(python):
    script = f"{HOOKED}\nfor n in range(4): step(float(n))\nos.kill(os.getpid(), signal.SIGKILL)"
    config = {"LocalPath": "/opt/ml/output/tensors", "HookParameters": TARGETS}
    assert python(script, config=config).returncode == -9
    assert targets_by_worker(python) == {"worker_0": [0, 1, 2]}


@pytest.mark.slow
def test_torchrun_ranks_write_under_their_own_names(python):
    done = python(
        f"{HOOKED}\nstep(10 + float(os.environ['RANK']))",
        config={"HookParameters": TARGETS | {"include_workers": "all"}},
        launcher=["-m", "torch.distributed.run", "--nproc-per-node=2", *loopback_rendezvous()],
    )
    assert done.returncode == 0, done.stderr
    assert targets_by_worker(python) == {"worker_0": [10], "worker_1": [11]}


def loopback_rendezvous():
    return ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.slow
def test_turning_itself_off_is_the_last_thing_it_says(python):
    done = python(f"{HOOKED}\nhook._log_params = lambda _: 1 / 0\nstep()\nprint('trained')")
    assert done.returncode == 0
    _, after = done.stdout.split("trained\n")
    assert "smdebug turned itself off at step 0" in after
    assert "ZeroDivisionError" in after


@pytest.mark.slow
def test_a_failed_write_raises_rather_than_hangs(python):
    script = (
        f"{HOOKED}\nimport resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n"
        "for _ in range(3): step()"
    )
    done = python(script, config={"HookParameters": TARGETS}, PYTHONDONTWRITEBYTECODE="1")
    assert done.returncode == 1
    assert "File too large" in done.stderr


def test_reading_a_trial_imports_no_framework(python):
    done = python("import sys, smdebug.trials\nprint('torch' in sys.modules)")
    assert done.stdout.splitlines()[-1] == "False"
