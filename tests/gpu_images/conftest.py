"""The GPU images, built on first use. pytest finishes one framework before it starts the next."""

import pytest

from sagedock.images.building.images import build_images
from sagedock.images.catalogue import JOBS, Image
from sagedock.images.engine import has_image
from support.frameworks import having


@pytest.fixture(scope="session", params=having("gpu"))
def framework(request):
    return request.param


@pytest.fixture(scope="session")
def gpu_pair(docker_engine, framework):
    build_images(framework, device="gpu")
    return {job: Image(framework, job, "gpu") for job in JOBS}


@pytest.fixture(scope="session")
def cpu_pair(docker_engine, framework):
    pair = {job: Image(framework, job) for job in JOBS}
    if not all(has_image(image.name) for image in pair.values()):
        build_images(framework)
    return pair


@pytest.fixture(params=JOBS)
def image(request, gpu_pair):
    return gpu_pair[request.param]
