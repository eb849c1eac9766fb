"""Marks that choose which cases of a test `make test` runs. `make test-all` runs them all."""

import pytest

from support.frameworks import FRAMEWORKS


def sample(cases, *chosen):
    """The cases as parameters. All but the chosen ones are marked `rarely_changed`."""
    assert all(case in cases for case in chosen)
    mark = pytest.mark.rarely_changed
    return [case if case in chosen else pytest.param(case, marks=mark) for case in cases]


def sample_frameworks(*chosen, among=FRAMEWORKS):
    """A mark that samples the `framework` fixture."""
    return pytest.mark.parametrize("framework", sample(among, *chosen), indirect=True)


# Samples the `runner` fixture, for a test of something that the runners share.
sample_runners = pytest.mark.parametrize(
    "runner", [*sample(["process"]), pytest.param("docker", marks=pytest.mark.image)], indirect=True
)
