"""What every operation works with: the state of the one account, and the work that runs in it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sagedock import events
from sagedock.handle import Handle
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.service.errors import unsupported
from sagedock.service.options import ServiceOptions
from sagedock.service.other_services import OtherServices
from sagedock.service.protocol import shapes
from sagedock.service.slots import Slots
from sagedock.service.state.logs import Logs
from sagedock.service.state.records import Record, Records
from sagedock.service.state.run_metrics import RunMetrics
from sagedock.storage.s3 import Storage

Operation = Callable[["Account", Record], Record]


class Access(NamedTuple):
    """What lets a container call the service."""

    variables: Mapping[str, str]
    volumes: Sequence[str]


@dataclass(eq=False)
class Account:
    id: str
    options: ServiceOptions
    records: Records
    logs: Logs
    slots: Slots
    loop: BackgroundLoop
    operations: Mapping[str, Mapping[str, Operation]]
    """By botocore's name for the service, and then by the operation's."""
    container_access: Callable[[], Access]
    storage: Storage = field(init=False)
    """The service's S3, which is the only one that its work may use."""
    run_metrics: RunMetrics = field(init=False)
    other_services: OtherServices = field(init=False)
    listeners: tuple[events.Listener, ...] = field(default_factory=events.listeners)
    running: dict[str, Handle[None]] = field(default_factory=dict)
    """By ARN, in lower case."""
    recovered: threading.Event = field(default_factory=threading.Event)
    """Set once the containers of a service that was killed have gone."""
    closing: threading.Event = field(default_factory=threading.Event)
    _said: set[str] = field(default_factory=set)

    @property
    def scratch(self) -> Path:
        """The folder for models and data in use, which may be too large for /tmp."""
        return self.options.home / "scratch"

    def call(self, operation: str, request: Any, service: str = "sagemaker") -> Record:
        """Check a request, carry it out, and return the part of the answer that AWS defines."""
        if operation not in self.operations[service]:
            raise unsupported(f"the operation {operation[:100]}")
        if operation.startswith(("Create", "Start")):
            self.records.require_room()
        model = shapes.model_of(service).operation_model(operation)
        reader = shapes.ShapeReader()
        answer = self.operations[service][operation](self, reader.read(request, model.input_shape))
        self.warn(operation, reader.unused)
        return dict(shapes.project(answer, model.output_shape)) if model.output_shape else {}

    def checked(self, operation: str, request: Record) -> Record:
        """Check a request that tuning or a pipeline made.

        Its numbers may be text, and any value may be `shapes.Unresolved`.
        """
        shape = shapes.model_of("sagemaker").operation_model(operation).input_shape
        reader = shapes.ShapeReader(casts=True)
        checked: Record = reader.read(request, shape)
        self.warn(operation, reader.unused)
        return checked

    def say(self, text: str) -> None:
        """Tell the user of the service, and not the log of a job."""
        with events.listening(*self.listeners):
            events.say(text)

    def say_once(self, text: str) -> None:
        if self._is_new(text):
            self.say(text)

    def warn(self, operation: str, unused: Sequence[str]) -> None:
        """Name the members that have no effect, each once, whichever operation it comes in."""
        if new := [name for name in unused if self._is_new(name.rpartition(".")[2])]:
            self.say(f"In {operation}, these have no effect here: {', '.join(new)}")

    def _is_new(self, remark: str) -> bool:
        is_new = remark not in self._said
        self._said.add(remark)
        return is_new


def by_name(*functions: Operation) -> dict[str, Operation]:
    """A table of operations, in which create_model answers CreateModel."""
    return combined(*({each.__name__.title().replace("_", ""): each} for each in functions))


def combined(*tables: Mapping[str, Operation]) -> dict[str, Operation]:
    """One table of operations from several. Raises if two define the same."""
    merged: dict[str, Operation] = {}
    for table in tables:
        if twice := merged.keys() & table.keys():
            raise ValueError(f"The operation {min(twice)} is defined twice")
        merged |= table
    return merged
