"""The SageMaker Python SDK as a client. One file, because local mode shares one Docker network."""

import json
import re
import tarfile

import numpy as np
import pytest

from sagedock import Endpoint
from sagedock.images.catalogue import read_matrix
from sagedock.storage.packing import pack
from support.containers import CHECKOUT
from support.files import write_tree
from support.frameworks import FRAMEWORKS, having

pytestmark = pytest.mark.slow

# The scripts' weight is half the sum. No rank's share of the numbers gives that alone.
WEIGHT = 7.5


@pytest.fixture(autouse=True)
def data(tmp_path):
    write_tree(tmp_path, {"train/numbers.json": "[1, 2, 4, 8]", "batch/rows.csv": "2\n4\n6\n"})


def summary_in(artifact):
    with tarfile.open(artifact) as tar:
        return json.load(tar.extractfile("summary.json"))


def numbers_in(answer):
    return np.ravel(answer["predictions"] if isinstance(answer, dict) else answer).tolist()


@pytest.mark.rarely_changed
@pytest.mark.parametrize("framework", having("sdk"), indirect=True)
def test_v2_fits_on_one_host_and_two_then_deploys_and_transforms(
    local_mode, framework, training_image, inference_image, free_port, tmp_path
):
    result = local_mode(
        "v2",
        "estimator.py",
        framework=framework,
        training_image=training_image,
        inference_image=inference_image,
        port=free_port,
        **FRAMEWORKS[framework]["sdk"],
    )
    assert [summary_in(artifact) for artifact in result["artifacts"]] == [
        {"ranks": 1, "weight": WEIGHT},
        {"ranks": 2, "weight": WEIGHT},
    ]
    assert numbers_in(result["answer"]) == [WEIGHT, 2 * WEIGHT]
    [transformed] = (tmp_path / "out").rglob("rows.csv.out")
    assert numbers_in(json.loads(transformed.read_text())) == [2 * WEIGHT, 4 * WEIGHT, 6 * WEIGHT]


@pytest.mark.rarely_changed
@pytest.mark.parametrize(("driver", "script"), [("plain", "hosts"), ("torchrun", "pytorch")])
def test_v3_trains_on_two_hosts(local_mode, pytorch_training_image, driver, script):
    artifact = local_mode(
        "v3",
        "model_trainer.py",
        training_image=pytorch_training_image,
        driver=driver,
        script=script,
        hosts=2,
    )
    assert summary_in(artifact) == {"ranks": 2, "weight": WEIGHT}


@pytest.mark.rarely_changed
def test_v3_runs_mpi_on_one_host(local_mode, training_image):
    artifact = local_mode(
        "v3", "model_trainer.py", training_image=training_image, driver="mpi", script="mpi", hosts=1
    )
    assert summary_in(artifact) == {"ranks": 2, "weight": WEIGHT}


@pytest.mark.rarely_changed
def test_the_documented_ways_to_choose_a_driver_send_it(run_client):
    page = (CHECKOUT / "docs/reference/gpu.md").read_text()
    facts, sent = read_matrix()["cuda"]["12"], {}
    for version, clients in (("v2", ["boto3", "SDK v2"]), ("v3", ["SDK v3"])):
        snippets = {name: re.search(rf"(?s)# {name}\n(.*?)```", page)[1] for name in clients}
        sent |= run_client(version, "driver_choice.py", **snippets)
    both = {"endpoint": facts["inference-ami"], "transform": facts["transform-ami"]}
    assert sent == {"boto3": both, "SDK v2": {"endpoint": both["endpoint"]}, "SDK v3": both}


def test_a_predictor_works_through_sagedock_serve(run_client, runtime, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    for name, factor in (("double", 2), ("triple", 3)):
        handler = f"def model_fn(model_dir):\n    return lambda rows: rows * {factor}\n"
        folder = write_tree(tmp_path / name, {"code/inference.py": handler})
        pack(folder, store / f"{name}.tar.gz")

    with Endpoint(store, runner="process", name="models") as endpoint:
        aim = {"AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME": endpoint.url}
        result = run_client("v2", "predictor.py", environment=aim, endpoint="models")

    assert result == {
        "npy": [[2, 4], [6, 8]],
        "csv": [[3, 6], [9, 12]],
        "refusal": ["ModelError", 415],
    }
