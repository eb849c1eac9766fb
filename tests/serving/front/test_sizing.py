import dataclasses

import pytest

from sagedock_serving.front import sizing
from sagedock_serving.protocol import Loaded
from sagedock_serving.settings import MIB, Settings


@pytest.mark.parametrize(
    ("peak", "lasting", "workers", "in_all_and_at_once"),
    [
        (600, 600, None, (3, 3)),
        (600, 20, None, (16, 2)),
        (1400, 20, None, (7, 1)),
        (1600, 20, None, (1, 1)),
        (1600, 20, 4, (4, 1)),
    ],
)
def test_a_load_needs_its_peak_and_a_worker_only_what_it_keeps(
    peak, lasting, workers, in_all_and_at_once
):
    settings = dataclasses.replace(Settings.from_environment(), workers=workers)
    first = Loaded(peak * MIB, lasting * MIB, 16, 1, workers, 60)
    assert sizing.affordable_workers(settings, first, 2000 * MIB) == in_all_and_at_once
