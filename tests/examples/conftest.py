import pytest

from support.user import User


@pytest.fixture(scope="module")
def user(tmp_path_factory, runtime, pytorch_training_image, pytorch_inference_image):
    return User(tmp_path_factory.mktemp("user"), runtime.bin / "aws")
