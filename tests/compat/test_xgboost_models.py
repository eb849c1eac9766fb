"""Models that the tabular image saves, as the XGBoost of AWS's newest image reads them."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

import sagedock
from recipe import pypi
from sagedock.images.prefix import ensure_prefix
from sagedock.storage.cache import cached
from sagedock_contract.model_versions import writers_in
from support.containers import CHECKOUT
from support.jobs import LocalJob

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(1).normal(size=(300, 3))
AMOUNTS, CLASSES = 137 + 20 * ROWS[:, 0], np.digitize(ROWS[:, 0], [0.3, 1.2])


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("tabular")


@pytest.fixture(scope="module")
def run(runtime):
    """run(mode, folder) runs the program with our XGBoost, or with `old` that of AWS."""
    lock, python = CHECKOUT / "tests/locks/xgboost-3.0.txt", runtime.bin / "python"
    options = ["--quiet", "--no-deps", "--require-hashes", "--python", python, "-r", lock]
    aws = cached("xgboost-3.0", [lock], lambda to: pypi.uv_pip("install", *options, "--target", to))

    def run_program(mode, folder, old=False):
        command = [python, Path(__file__).with_name("programs") / "xgboost_models.py", mode]
        environment = runtime.environment | ({"PYTHONPATH": str(aws)} if old else {})
        results = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
        assert (results["version"] == "3.0.5") == old
        return results

    return run_program


def test_a_scripts_model_answers_alike_there_or_does_not_load(run, tmp_path):
    ours, theirs = run("write", tmp_path), run("read", tmp_path, old=True)["files"]
    assert "base_score" in ours["trained"].pop("unsaved")
    assert len(theirs) == 5 * len(ours["trained"])
    for file, answers in theirs.items():
        trained = ours["trained"][Path(file).stem]
        assert ours["files"][file] == trained, file
        if file.startswith("several"):
            assert answers is None, file
        else:
            np.testing.assert_allclose(answers, trained, rtol=1e-5, atol=1e-6, err_msg=file)


@pytest.mark.parametrize("count", [2, 3])
def test_a_classifier_notes_how_many_classes_it_has(runtime, tmp_path, count):
    """XGBoost 1.7 needs that."""
    program = f"""
import numpy as np, xgboost
xgboost.XGBClassifier(n_estimators=1).fit(np.eye({count}), np.arange({count})).save_model("a.json")
"""
    command = [runtime.bin / "python", "-c", program]
    subprocess.run(command, cwd=tmp_path, env=runtime.environment, check=True)
    attributes = json.loads((tmp_path / "a.json").read_text())["learner"]["attributes"]
    assert json.loads(attributes["scikit_learn"])["n_classes_"] == count


def test_rows_load_each_others_models_rightly_or_name_the_version(runtime, tmp_path):
    def python(prefix, program):
        command = [
            prefix.bin / "python",
            "-W",
            "ignore",
            "-c",
            f"import pickle, xgboost\n{program}",
        ]
        return subprocess.check_output(command, cwd=tmp_path, env=prefix.environment, text=True)

    train = "rows = xgboost.DMatrix([[0], [1]], [100, 102]); model = xgboost.train({}, rows, 1)\n"
    # As XGBoost saves it without our guard, with an intercept that 1.7 would take for 0.5.
    plain = "open('new.ubj', 'wb').write(model.save_raw.__wrapped__(model))\n"
    expected = python(runtime, f"{train}{plain}print(model.predict(rows))")
    saves = "[model.save_model(name) for name in ('old', 'old.json', 'old.ubj')]\n"
    saves += "pickle.dump(model, open('old.pkl', 'wb'))\n"
    loads = "print(xgboost.Booster(model_file='new.ubj').predict(rows))"
    assert python(ensure_prefix("tabular", version="1.0"), train + saves + loads) == expected
    found = {name: writer.version for name, writer in writers_in(tmp_path)}
    assert found.pop("new.ubj").startswith("3.")
    assert found == {"old": "1.7", **dict.fromkeys(("old.json", "old.pkl", "old.ubj"), "1.7.4")}
    refused = (
        "try: xgboost.Booster(model_file='old')\nexcept xgboost.core.XGBoostError as e: print(e)"
    )
    assert "--framework-version 1.7-1" in python(runtime, refused)


def write_rows(folder, labels):
    folder.mkdir()
    np.savetxt(folder / "rows.csv", np.column_stack([labels, ROWS]), delimiter=",")
    return folder


@pytest.mark.parametrize(
    ("given", "labels", "image", "name"),
    [
        ({}, AMOUNTS, "sagemaker-xgboost:1.2-1", "model.pkl"),
        (
            {"objective": "multi:softprob", "num_class": 3},
            CLASSES,
            "sagemaker-xgboost:3.0-5",
            "model",
        ),
    ],
)
@pytest.mark.rarely_changed
def test_algorithm_modes_model_and_checkpoint_do_too(
    run, runtime, tmp_path, given, labels, image, name
):
    channels, env = {"train": write_rows(tmp_path / "data", labels)}, {"SAGEDOCK_AWS_IMAGE": image}
    with LocalJob(runtime, tmp_path / "job", None, {"num_round": 3}, channels, env=env) as job:
        config, saved = job.leader.tree / "input/config", job.leader.tree / "checkpoints"
        (config / "hyperparameters.json").write_text(json.dumps({"num_round": 3} | given))
        channel = {"ContentType": "text/csv", "TrainingInputMode": "File"}
        (config / "inputdataconfig.json").write_text(json.dumps({"train": channel}))
        assert job.run() == [0]
    shutil.copy(job.leader.tree / "model/xgboost-model", saved / name)
    ours, theirs = (run("read", saved, old)["files"] for old in (False, True))
    assert set(theirs) == {name, "xgboost-checkpoint.2"}
    for answers in theirs.values():
        np.testing.assert_allclose(answers, ours[name], rtol=1e-5)


@pytest.mark.rarely_changed
def test_rows_that_every_host_has_count_once(image_of, tmp_path):
    image_of("tabular", "training")
    job = sagedock.TrainingJob(
        framework="tabular",
        runner="docker",
        hosts=2,
        jobs_folder=tmp_path / "jobs",
        channels={"train": write_rows(tmp_path / "data", AMOUNTS)},
        hyperparameters={"num_round": 1},
    )
    result = sagedock.train(job)
    assert result.status == "Completed", result.reason
    with tarfile.open(result.folder.model) as archive:
        model = archive.extractfile("xgboost-model").read()
    # With squared error, the hessians at a tree's root add up to its number of rows.
    hessians = model.partition(b"sum_hessian[$d#L")[2][8:]
    assert np.frombuffer(hessians[:4], ">f4") == len(ROWS)
