"""The patches to tf-keras and Keras 2.14, and the choice between Keras 2 and 3."""

import json
import subprocess
from pathlib import Path

import pytest

from sagedock.images.prefix import ensure_prefix

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]


def python(*arguments, row=None, **variables):
    prefix = ensure_prefix("tensorflow", version=row)
    command = [prefix.bin / "python", *arguments]
    return subprocess.check_output(command, env=prefix.environment | variables, text=True)


@pytest.fixture(scope="module", params=[None, "2.14"])
def results(request):
    program = Path(__file__).with_name("programs") / "optimizers.py"
    return json.loads(python(program, row=request.param)) | {"row": request.param}


def test_keras_2_is_the_default(results):
    assert results["keras"] == ("keras" if results["row"] else "tf_keras")


def test_keras_3_can_be_chosen():
    program = "import tensorflow as tf; print(tf.keras.version())"
    assert python("-c", program, TF_USE_LEGACY_KERAS="0").startswith("3.")


def test_every_optimizer_honours_lr(results):
    assert {"Adam", "AdamW", "Ftrl", "Lion", "SGD", "Tuned", "Homemade"} < set(results["kinds"])
    for name, weights in results["kinds"].items():
        assert weights["lr"] == weights["learning_rate"], name
    assert results["legacy rates"]["Ftrl"] == 0.25
    assert set(results["legacy rates"].values()) == {0.25}
    assert results["zero rate"] == 3


def test_every_optimizer_honours_decay_and_keeps_its_class(results):
    for name, weights in results["kinds"].items():
        assert weights["type"], name
        assert weights["decay"] == pytest.approx(weights["schedule"], rel=1e-6), name
        assert weights["decay"] != pytest.approx(weights["lr"], rel=1e-6), name
        assert weights["rate that callbacks see"] == pytest.approx(0.2), name


@pytest.mark.parametrize(
    "way", ["legacy", "traced", "restored", "loss scaling", "rate set later", "mirrored"]
)
def test_decay_follows_the_formula_of_old_keras(results, way):
    weight = 3
    for step in range(3):
        weight -= 0.2 / (1 + 0.5 * step) * 2 * weight
    assert results["ways"][way] == pytest.approx(weight)


def test_every_legacy_optimizer_honours_decay_or_refuses_it(results):
    outcomes = dict(results["legacy decay"])
    assert "schedule_decay" in outcomes.pop("Nadam")
    assert {"Adam", "Ftrl", "RMSprop"} < set(outcomes)
    for name, (decayed, scheduled) in outcomes.items():
        assert decayed == pytest.approx(scheduled, rel=1e-6), name


def test_a_restored_legacy_nadam_keeps_its_schedule(results):
    assert results["nadam"]["restored"] == results["nadam"]["original"] != results["nadam"]["usual"]


def test_an_optimizer_without_decay_is_saved_as_unpatched_keras_expects(results):
    assert "learning_rate" in results["plain config"]
    assert "decay" not in results["plain config"]


def test_negative_decay_is_refused(results):
    assert "decay >= 0" in results["negative decay"]
