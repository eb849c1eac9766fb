"""The patched smdebug with Keras, and the rules on what it saves."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from sagedock_contract.rules import DEFAULT_RULES, hook_config, parse_rule
from support.containers import output_of
from support.files import write_tree

pytestmark = pytest.mark.rarely_changed

PROGRAMS = Path(__file__).parents[1] / "debugger/programs"

# Rank 1's second layer is dead from the start. No input shape is given, so `fit` builds the model.
RANKS = """
import os, numpy as np, tensorflow as tf, smdebug.tensorflow as smd

tf.keras.utils.set_random_seed(0)
Dense = tf.keras.layers.Dense
bias = tf.keras.initializers.Constant(-50.0 * int(os.environ["OMPI_COMM_WORLD_RANK"]))
second = Dense(16, "relu", name="second", bias_initializer=bias)
model = tf.keras.Sequential([Dense(16, "relu"), second, Dense(8, "tanh"), Dense(2, "softmax")])
model.compile(tf.keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
x = np.random.default_rng(0).normal(size=(4000, 8))
hook = smd.KerasHook.create_from_json_file()
model.fit(x, x[:, 0] > 0, 128, epochs=2, validation_split=0.2, verbose=0, callbacks=[hook])
"""
UNSUPPORTED = """
import numpy as np, tensorflow as tf, smdebug.tensorflow as smd

hook = smd.KerasHook("/opt/ml/tensors", save_all=True)
with tf.distribute.experimental.CentralStorageStrategy().scope():
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(np.ones((8, 2)), np.ones(8), validation_split=0.5, verbose=0, callbacks=[hook])
hook.save_scalar("size", 1)
hook.close()
"""


def in_image(image_of, folder, command):
    options = [f"--volume={PROGRAMS}:/programs:ro", f"--volume={folder}:/opt/ml"]
    options += [f"--user={os.getuid()}", "--env=SMDEBUG_TRAINING_END_DELAY_REFRESH=0"]
    return output_of(image_of("tensorflow", "training"), ["sh", "-c", command], options)


@pytest.fixture(scope="module")
def cases(image_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    in_image(image_of, folder, "python /programs/capture_keras.py /opt/ml")
    return pickle.loads((folder / "results.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("fit", 36),
        ("fit_legacy_optimizer_with_checkpoints", 24),
        ("fit_bfloat16", 36),
        ("fit_with_validation", 1),
        ("fit_on_two_replicas", 2),
        ("tape", 27),
    ],
)
def test_tensors_read_back_are_bit_identical_to_independent_copies(cases, name, count):
    copies, saved = cases[name]["copies"], cases[name]["saved"]
    assert len(copies) == count
    for key, copy in copies.items():
        assert saved[key].dtype == copy.dtype, key
        assert saved[key].tobytes() == copy.tobytes(), key


def test_the_gradient_saved_from_two_replicas_is_the_one_that_was_applied(cases):
    saved = cases["fit_on_two_replicas"]["saved"]
    for step in (1, 2):
        before, after = (saved["last/weights/last/kernel:0", "TRAIN", s] for s in (step - 1, step))
        gradient = saved["gradients/last/kernelGrad", "TRAIN", step]
        np.testing.assert_allclose(before - after, 0.5 * gradient, atol=1e-6)


def test_a_script_that_saves_only_scalars_keeps_them_all_and_can_close(cases):
    assert {key: value.item() for key, value in cases["scalars_alone"]["saved"].items()} == {
        ("scalar/batch_size", "TRAIN", 0): 8,
        ("scalar/step", "TRAIN", 0): 1,
        ("scalar/step", "TRAIN", 1): 2,
        ("scalar/step", "TRAIN", 2): 3,
        ("scalar/accuracy", "EVAL", 0): 0.5,
    }


def test_rules_find_the_one_broken_rank_of_an_mpi_job(image_of, tmp_path):
    specs = [parse_rule(name) for name in DEFAULT_RULES]
    config = hook_config(specs, {"HookParameters": {"include_workers": "all"}})
    write_tree(
        tmp_path, {"ranks.py": RANKS, "input/config/debughookconfig.json": json.dumps(config)}
    )
    output = in_image(
        image_of,
        tmp_path,
        "TRAINING_JOB_NAME=test SAGEMAKER_METRICS_DIRECTORY=/tmp "
        "mpirun --allow-run-as-root --oversubscribe -n 2 python /opt/ml/ranks.py >&2 && "
        "{ python -m sagedock_debugger /opt/ml/output/tensors --json || true; }",
    )
    verdicts = {v["rule"]: v for v in map(json.loads, output.splitlines())}
    assert verdicts["dead_relu"]["tensor"] == "second/relu_output"
    assert verdicts["unchanged_tensor"]["status"] == "fired"
    assert {v["worker"] for v in verdicts.values() if v["status"] == "fired"} == {"worker_1"}
    assert {v["status"] for v in verdicts.values()} == {"fired", "passed"}


def test_under_a_strategy_it_cannot_follow_it_says_so_and_training_goes_on(image_of, tmp_path):
    write_tree(tmp_path, {"train.py": UNSUPPORTED})
    output = in_image(image_of, tmp_path, "python /opt/ml/train.py")
    assert "smdebug is off and saves no tensors: it does not support CentralStorage" in output
