"""Marks that choose which cases of a test `make test` runs. `make test-all` runs them all."""

import pytest

from sagedock.images.catalogue import rows
from support.frameworks import FRAMEWORKS

OLDER_IN_CI = "tabular:1.0"


def sample(cases, *chosen):
    """The cases as parameters. All but the chosen ones are marked `rarely_changed`."""
    assert all(case in cases for case in chosen)
    mark = pytest.mark.rarely_changed
    return [case if case in chosen else pytest.param(case, marks=mark) for case in cases]


def sample_frameworks(*chosen, among=FRAMEWORKS):
    """A mark that samples the `framework` fixture."""
    return pytest.mark.parametrize("framework", sample(among, *chosen), indirect=True)


def sample_rows(*chosen, among=FRAMEWORKS):
    """A mark that runs a test on each row for CPUs. An older one is named as in tabular:1.0."""
    cases = {
        row.framework if row.is_current else f"{row.framework}:{row.version}": row
        for row in rows()
        if row.device == "cpu" and row.framework in among
    }
    assert set(chosen) <= cases.keys() & {*FRAMEWORKS, OLDER_IN_CI}
    parameters = [
        pytest.param(
            row.framework,
            None if row.is_current else row.version,
            id=name,
            marks=() if name in chosen else pytest.mark.rarely_changed,
        )
        for name, row in cases.items()
    ]
    return pytest.mark.parametrize(("framework", "version"), parameters, indirect=True)


every_row = sample_rows(*FRAMEWORKS, OLDER_IN_CI)

# Samples the `runner` fixture, for a test of something that the runners share.
sample_runners = pytest.mark.parametrize(
    "runner", [*sample(["process"]), pytest.param("docker", marks=pytest.mark.image)], indirect=True
)
