"""The Python API. Calls that block print what the commands print; a handle reports events."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, Self, TypeVar

from sagedock import terminal
from sagedock.images.building import images
from sagedock.images.pushing import run as pushing
from sagedock.platform.endpoints import endpoint
from sagedock.platform.jobs import run as jobs
from sagedock.platform.transforms import run as transforms

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _printing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with terminal.printing():
            return function(*arguments, **options)

    return call


class Endpoint(endpoint.Endpoint):
    def __enter__(self) -> Self:
        with terminal.printing():
            return super().__enter__()


build_images = _printing(images.build_images)
push_images = _printing(pushing.push_images)
train = _printing(jobs.train)
transform = _printing(transforms.transform)
