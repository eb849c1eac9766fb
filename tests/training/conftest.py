import itertools
from contextlib import ExitStack

import pytest

from support.jobs import LocalJob


@pytest.fixture
def make_job(runtime, tmp_path):
    """Takes what LocalJob takes, and a string for the text of train.py."""
    numbers = itertools.count()
    with ExitStack() as jobs:

        def make(code=None, *arguments, **options):
            code = {"train.py": code} if isinstance(code, str) else code
            root = tmp_path / f"job-{next(numbers)}"
            return jobs.enter_context(LocalJob(runtime, root, code, *arguments, **options))

        yield make


@pytest.fixture
def run(make_job):
    """Runs a job of one host, checks its exit code and returns the host."""

    def run_job(*arguments, expect=0, **options):
        job = make_job(*arguments, **options)
        assert job.run() == [expect]
        return job.leader

    return run_job
