import pytest


@pytest.fixture(params=["process", pytest.param("docker", marks=pytest.mark.image)])
def runner(request):
    """Each runner's name in turn, with what it needs for PyTorch in place."""
    request.getfixturevalue("runtime" if request.param == "process" else "pytorch_training_image")
    return request.param
