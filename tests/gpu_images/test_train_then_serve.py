"""With no GPU a GPU image works on the CPU, and artifacts pass to and from the CPU images."""

import numpy as np
import pytest

from support.containers import output_of
from support.datasets import read_fashion_mnist, write_fashion_subset
from support.endpoints import ContainerEndpoint
from support.frameworks import FRAMEWORKS
from support.jobs import ContainerJob

NOTICE = "this GPU image runs on the CPU"
TWO_WORKERS = {"SAGEMAKER_MODEL_SERVER_WORKERS": 2}


def serve(image, model, inputs):
    """The answer, from an endpoint that has given the notice once if it is a GPU image's."""
    with ContainerEndpoint(image.name, model, TWO_WORKERS) as endpoint:
        body = {"instances": inputs} if image.framework == "tensorflow" else inputs
        answer = endpoint.ready().invoke(body).json()
        assert endpoint.log().count(NOTICE) == (image.hardware == "gpu")
    if image.framework == "tensorflow":
        return {
            key: [row[key] for row in answer["predictions"]] for key in answer["predictions"][0]
        }
    return answer


@pytest.mark.parametrize("trained_on", ["gpu", "cpu"])
def test_a_model_from_either_image_answers_alike_in_both(
    trained_on, framework, gpu_pair, cpu_pair, fashion_mnist, tmp_path
):
    trainer = {"gpu": gpu_pair, "cpu": cpu_pair}[trained_on]["training"]
    channels = {"train": write_fashion_subset(fashion_mnist, tmp_path / "data", train=6000)}
    program = FRAMEWORKS[framework]["classifier"]
    settings = program["settings"] | program["across-hosts"] | {"epochs": 2, "batch_size": 32}
    with ContainerJob(
        trainer.name, tmp_path, None, settings, channels, hosts=2, env={"OMP_NUM_THREADS": 1}
    ) as job:
        assert job.run() == [0, 0]
        assert "processes=2" in job.leader.log()
        assert [host.log().count(NOTICE) for host in job.hosts] == [trained_on == "gpu"] * 2

    images, labels = (array[:300] for array in read_fashion_mnist(fashion_mnist, "t10k"))
    model = job.leader.tree / "model"
    on_gpu, on_cpu = (
        serve(pair["inference"], model, images.tolist()) for pair in (gpu_pair, cpu_pair)
    )
    assert np.mean(on_gpu["labels"] == labels) > 0.7
    np.testing.assert_allclose(on_gpu["probabilities"], on_cpu["probabilities"], atol=1e-4)


SAVE_NETWORKS = """
import torch
network = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.ReLU())
network[0].weight.data = torch.tensor([[2.0, 3.0]])
torch.jit.script(network).save("/out/script.pt")
torch.save(network, "/out/whole.pt")
"""
LOAD_NETWORKS = """
import torch
for network in torch.jit.load("/out/script.pt"), torch.load("/out/whole.pt"):
    print(network(torch.tensor([10.0, 1.0])).item())
"""


@pytest.mark.parametrize("framework", ["pytorch"], indirect=True)
def test_whole_networks_pass_between_the_two_versions_of_torch(gpu_pair, cpu_pair, tmp_path):
    names = gpu_pair["training"].name, cpu_pair["training"].name
    for writer, reader in (names, names[::-1]):
        output_of(writer, ["python", "-c", SAVE_NETWORKS], [f"--volume={tmp_path}:/out"])
        answers = output_of(reader, ["python", "-c", LOAD_NETWORKS], [f"--volume={tmp_path}:/out"])
        assert answers.split() == ["23.0", "23.0"]
