"""A lone caller's requests get the idle cores, and a crowd's do not."""

import pytest

from sagedock_contract.runtime import limits
from support.endpoints import PUPPET
from support.needs import need
from support.waiting import wait_until

HANDLER = f"import torch{PUPPET}"
SLOW = "time.sleep(0.01) or torch.get_num_threads()"


@pytest.fixture(autouse=True)
def _two_cores():
    need(limits.cpu_count() > 1, "needs two cores")


def test_cores_are_lent_while_no_other_request_runs(deploy, background, tmp_path):
    model, other = deploy(HANDLER), deploy(HANDLER)
    threads = [model.evaluate(SLOW).json() for _ in range(4)]
    assert (threads[0], threads[-1]) == (1, min(limits.cpu_count(), 8))

    held = background(other.evaluate, f"wait({str(tmp_path / 'go')!r})")
    wait_until((tmp_path / "go.entered").exists, "the other request")
    assert {model.evaluate(SLOW).json() for _ in range(4)} == {1}
    (tmp_path / "go").touch()
    held.result().json()
    assert [model.evaluate(SLOW).json() for _ in range(5)][-1] == threads[-1]
    wait_until(lambda: model.evaluate("torch.get_num_threads()").json() == 1, "a quick request")


def test_a_handler_keeps_the_threads_that_it_chose(deploy):
    model = deploy(f"import torch; torch.set_num_threads(11){PUPPET}")
    assert {model.evaluate(SLOW).json() for _ in range(5)} == {11}


@pytest.mark.slow
def test_a_set_number_of_threads_is_kept(single):
    with single(HANDLER, OMP_NUM_THREADS=1) as endpoint:
        assert {endpoint.ready().evaluate(SLOW).json() for _ in range(5)} == {1}
