import pytest

from support.answers import check_every_answer
from support.service import Up


@pytest.fixture(scope="module", autouse=True)
def _answers_have_their_shapes():
    with pytest.MonkeyPatch.context() as patch:
        check_every_answer(patch.setattr)
        yield


@pytest.fixture(scope="module")
def up(tmp_path_factory, image_of):
    """A service that runs containers."""
    image_of("tabular", "training", "1.0")
    with Up(tmp_path_factory.mktemp("up"), "--slots=3") as service:
        yield service
    assert "Traceback" not in service.log()
    assert not list((service.home / "scratch").iterdir())


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """One for tests that run nothing, and so need no Docker."""
    with Up(tmp_path_factory.mktemp("up"), "--runner=process") as service:
        yield service
    assert "Traceback" not in service.log()
