"""The Python API. Calls that block print what the commands print; a handle reports events."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, Self, TypeVar

from sagedock import terminal
from sagedock.events import Listener
from sagedock.images.building import images
from sagedock.images.pushing import run as pushing
from sagedock.platform.endpoints import endpoint
from sagedock.platform.jobs.handle import JobHandle
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.transforms import run as transforms
from sagedock.storage.job_folder import JobResult

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _printing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with terminal.printing():
            return function(*arguments, **options)

    return call


def train(job: TrainingJob) -> JobResult:
    """Run the job. A script that fails gives a result; only a job that cannot start raises."""
    with terminal.printing():
        return terminal.run_to_end(JobHandle(job))


def start_training(job: TrainingJob, *listeners: Listener) -> JobHandle:
    """Start the job and return. It prints nothing: each listener is called with its events."""
    return JobHandle(job).start(*listeners)


class Endpoint(endpoint.Endpoint):
    def __enter__(self) -> Self:
        with terminal.printing():
            return super().__enter__()


build_images = _printing(images.build_images)
push_images = _printing(pushing.push_images)
transform = _printing(transforms.transform)
