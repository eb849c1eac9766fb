"""The Python API. Calls that block print what the commands print; a handle reports events."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sagedock import optimizing, terminal
from sagedock.checking.sample import Sample as Sample
from sagedock.containers import client
from sagedock.containers.client import Reply as Reply
from sagedock.events import Listener
from sagedock.events import Notice as Notice
from sagedock.events import Output as Output
from sagedock.events import StatusChange as StatusChange
from sagedock.images.building import images
from sagedock.images.pushing import run as pushing
from sagedock.images.pushing.run import Pushed as Pushed
from sagedock.optimizing import OptimizeResult as OptimizeResult
from sagedock.platform.endpoints.config import EndpointConfig
from sagedock.platform.jobs.handle import JobHandle as JobHandle
from sagedock.platform.jobs.request import TrainingJob as TrainingJob
from sagedock.platform.packaging import run as packaging
from sagedock.platform.transforms.progress import TransformResult as TransformResult
from sagedock.platform.transforms.settings import TransformJob as TransformJob
from sagedock.service.function_files import function_files
from sagedock.service.options import ServiceOptions
from sagedock.storage.job_folder import JobResult as JobResult
from sagedock.storage.leases import temporary_folder
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError as UserError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _printing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with terminal.printing():
            return function(*arguments, **options)

    return call


def _with_arguments_of(
    options: Callable[Arguments, Result],
) -> Callable[[Callable[[Any, Result], None]], Callable[Concatenate[Any, Arguments], None]]:
    """Give an `__init__` that takes a dataclass the signature of that dataclass."""

    def decorate(init: Callable[[Any, Result], None]) -> Any:
        @wraps(options.__init__, assigned=())
        def __init__(self: Any, *arguments: Arguments.args, **named: Arguments.kwargs) -> None:
            init(self, options(*arguments, **named))

        return __init__

    return decorate


def train(job: TrainingJob) -> JobResult:
    """Run the job. A script that fails gives a result; only a job that cannot start raises."""
    with terminal.printing():
        return terminal.run_to_end(JobHandle(job))


def start_training(job: TrainingJob, *listeners: Listener) -> JobHandle:
    """Start the job and return. It prints nothing: each listener is called with its events."""
    return JobHandle(job).start(*listeners)


class Endpoint:
    """Serves an artifact, or a store of them, for the length of a `with` block.

    `path` is an archive, an unpacked folder, a job folder, or a store of archives, on disk or
    at an s3:// address. None is the model that HF_MODEL_ID names in `environment`. The other
    arguments are the options of `sagedock serve`, with `memory` in bytes. `quiet` hides the line
    for each request, and the container's log unless it fails.
    Entering returns once the endpoint is ready, or raises UserError.
    """

    url: str
    """Where it listens. Give this to boto3 as `endpoint_url`."""

    @_with_arguments_of(EndpointConfig)
    def __init__(self, config: EndpointConfig) -> None:
        self._config = config

    def __enter__(self) -> Self:
        # These bring in aiohttp, which the rest of the API can do without.
        from sagedock.platform.endpoints.handle import EndpointHandle
        from sagedock.platform.endpoints.router import Router

        with terminal.printing(), ExitStack() as stack:
            # Ours, so that the port goes on answering if the container ends.
            router = stack.enter_context(Router(self._config.host, self._config.port))
            self.url = router.url
            self._handle = EndpointHandle(self._config, users_storage(), router).start()
            stack.callback(terminal.end, self._handle)
            self._handle.wait_until_ready()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def invoke(
        self,
        body: bytes | str,
        *,
        content_type: str = "application/json",
        accept: str | None = None,
        model: str | None = None,
    ) -> client.Reply:
        """Send one request. `model` is an archive's path in the store.

        A refusal or a crash comes back as a Reply with its status; it is not raised.
        """
        data = body.encode() if isinstance(body, str) else body
        return client.invoke(self.url, data, content_type, accept, model)

    def wait(self) -> None:
        """Block until interrupted. Raises UserError if the container ends first."""
        self._handle.wait()


class Service:
    """Runs `sagedock up` in this process, for the length of a `with` block.

    Meanwhile the process's environment aims new boto3 and SDK clients at it. With no `home`, its
    state is in a temporary folder. The other arguments are the options of `sagedock up`.
    """

    url: str
    """Where it listens."""
    console: str
    """The address of its console."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        port: int = 0,
        runner: str = "docker",
        slots: int | None = None,
        s3_endpoint: str | None = None,
        current_versions: bool = False,
        functions: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> None:
        self._home = home
        self._options = partial(
            ServiceOptions,
            port=port,
            runner=runner,
            slots=slots,
            s3_endpoint=s3_endpoint,
            current_versions=current_versions,
            functions=function_files(functions or {}),
        )

    def __enter__(self) -> Self:
        from sagedock.service.service import ServiceHandle  # and so aiohttp

        with terminal.printing(), ExitStack() as stack:
            home = Path(self._home or stack.enter_context(temporary_folder()))
            handle = ServiceHandle(self._options(home=home.expanduser().resolve())).start()
            stack.callback(terminal.end, handle)
            handle.wait_until_ready()
            self.url, self.console = handle.url, handle.console
            stack.callback(
                _set_variables, {name: os.environ.get(name) for name in handle.variables}
            )
            _set_variables(handle.variables)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()


def _set_variables(variables: Mapping[str, str | None]) -> None:
    import boto3

    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    boto3.DEFAULT_SESSION = None  # it holds the credentials that it first found
    if s3fs := sys.modules.get("s3fs"):  # pandas would be given its client for an earlier address
        s3fs.S3FileSystem.clear_instance_cache()


def transform(job: TransformJob) -> TransformResult:
    """Write `<name>.out` for each input that succeeds, and say which did not.

    Raises UserError if the job cannot start, or if its container ends before it does.
    """
    from sagedock.platform.transforms.transform import TransformHandle  # and so aiohttp

    handle = TransformHandle(job, users_storage())
    result = terminal.run_to_end(handle)
    if handle.status == "Stopped":
        raise KeyboardInterrupt
    return result


build_images = _printing(images.build_images)
optimize = _printing(optimizing.optimize)
pack = _printing(packaging.pack)
push_images = _printing(pushing.push_images)
