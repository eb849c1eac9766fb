"""What differs on the rows with an older PyTorch, and between Keras 2 and 3."""

import subprocess
import sys

import pytest

import sagedock
from sagedock.images.prefix import ensure_prefix
from sagedock_contract.errors import UserError
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

SHARING = """
    import torch

    def model_fn(folder):
        plain, tied, aliased = (torch.nn.Linear(256, 256) for _ in range(3))
        tied.weight = plain.weight
        compile = getattr(torch, "compile", lambda function: function)
        return plain, tied, aliased, aliased.weight.detach().numpy(), compile(lambda x: 2 * x)

    def predict_fn(data, model):
        plain, tied, aliased, alias, double = model
        plain.weight.data.fill_(3)
        alias[...] = 5
        return double(torch.stack([tied.weight.mean(), aliased.weight.mean()]).detach())
"""
KERAS_HANDLER = """
    import tensorflow as tf

    def model_fn(folder):
        return tf.keras.models.load_model(f"{folder}/model.keras")
"""
SAVE_KERAS_3 = """
import keras
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.save("keras/model.keras")
model.export("exported/1")
"""


def serve(runtime, base, **env):
    return LocalEndpoint(runtime, base, {"SAGEMAKER_MODEL_SERVER_WORKERS": 1, **env})


def command(*arguments):
    program = [sys.executable, "-m", "sagedock", *map(str, arguments), "--runner=process"]
    done = subprocess.run(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, " ".join(done.stdout.split())


@pytest.mark.parametrize("row", ["1.13", "2.1", "2.6"])
def test_weights_are_shared_unless_the_row_says_that_it_cannot(row, tmp_path):
    runtime = ensure_prefix("pytorch", version=row)
    write_tree(tmp_path / "model", {"code/inference.py": SHARING})
    with serve(runtime, tmp_path, SAGEMAKER_MODEL_SERVER_WORKERS=2, CXX="none") as endpoint:
        assert endpoint.ready().invoke([1]).json() == [6, 10]
        wait_until(lambda: "(workers: 2)" in endpoint.log(), "the second worker")
        lacks = "shared weights" in runtime.image.row.lacks
        assert endpoint.log().count("shared weights") == lacks
        assert ("shares 0.2 MiB of weights" in endpoint.log()) is not lacks


def test_optimize_names_the_row_that_can(tmp_path):
    model = write_tree(tmp_path / "model", {"code/inference.py": SHARING})
    options = {"framework_version": "2.6", "runner": "process"}
    with pytest.raises(UserError, match=r"too old for: optimize.*--framework-version 2\.13"):
        sagedock.optimize(
            model, tmp_path / "out.tar.gz", [sagedock.Sample(b"[1]", "application/json")], **options
        )


def test_a_removed_name_leads_check_and_a_caller_to_the_row(runtime, tmp_path):
    handler = "import numpy\nmodel_fn = lambda _: lambda x: numpy.float(1)"
    write_tree(tmp_path / "model", {"code/inference.py": handler})
    with serve(runtime, tmp_path) as endpoint:
        assert "--framework-version 1.13" in endpoint.ready().invoke([1]).error(500)
    code = write_tree(tmp_path / "old", {"code/inference.py": f"import torch._six\n{handler}"})
    assert "--framework-version 1.13" in command("check", code)[1]
    assert command("check", code, "--framework-version=1.13", "--data=[1]")[0] == 0


def test_keras_3_models_are_served_or_the_error_names_the_setting(tmp_path):
    runtime = ensure_prefix("tensorflow")
    write_tree(tmp_path, {"keras/code/inference.py": KERAS_HANDLER})
    save = [runtime.bin / "python", "-c", SAVE_KERAS_3]
    subprocess.run(save, cwd=tmp_path, env=runtime.environment, check=True)
    code, output = command("check", tmp_path / "keras")
    assert code == 1
    assert "TF_USE_LEGACY_KERAS=0" in output
    for name, body, answer in [
        ("keras", [[1, 2]], [[3]]),
        ("exported", {"instances": [[1, 2]]}, {"predictions": [[3]]}),
    ]:
        (tmp_path / f"{name}-base").mkdir()
        (tmp_path / name).rename(tmp_path / f"{name}-base/model")
        with serve(runtime, tmp_path / f"{name}-base", TF_USE_LEGACY_KERAS=0) as endpoint:
            assert endpoint.ready().invoke(body).json() == answer
