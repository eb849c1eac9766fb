"""One container of a model, as an endpoint or a transform describes it, and how it is started."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sagedock import events
from sagedock.containers import Mount
from sagedock.containers.server import RELOADABLE, Server
from sagedock.platform.artifacts import (
    SUBMIT_DIRECTORY,
    Artifact,
    ModelOptions,
    StoreListing,
    empty_artifact,
)
from sagedock.platform.jobs.source import stage_source
from sagedock.platform.model_folder import ModelFolder, requirements_notice
from sagedock.storage.leases import temporary_folder
from sagedock.storage.s3 import Storage


@dataclass(frozen=True, kw_only=True)
class ModelContainer:
    source: Artifact | StoreListing | None
    """With None, the image holds or downloads its own model."""
    options: ModelOptions
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that beat those of `options`."""
    host_name: str | None = None
    shared_code: str | None = None
    """The address of code to fetch and name in SAGEMAKER_SUBMIT_DIRECTORY."""
    max_models: int | None = None
    startup_seconds: int | None = None
    """How long it may take to answer /ping, if not as long as SageMaker's default."""
    reload: bool = False
    quiet: bool = False
    notices: Sequence[str] = ()
    """What to say once the image is known to exist."""
    scratch: Path | None = None
    """Where to unpack, if not in the system's temporary folder."""
    listeners: tuple[events.Listener, ...] = field(default_factory=events.listeners)

    def start(
        self, storage: Storage, stack: ExitStack, no_grace: threading.Event
    ) -> "RunningContainer":
        """Fetch the model and return once its server is ready. `stack` removes both."""
        with events.listening(*self.listeners):
            source, scratch = self.source, stack.enter_context(temporary_folder(self.scratch))
            if source is None and self.options.code:
                source = empty_artifact(scratch)
            job = source.fetch_job(scratch, storage) if isinstance(source, Artifact) else None
            runner = self.options.following(job).make_runner("inference")
            for notice in self.notices:
                events.say(notice)
            folder, variables = None, dict(self.environment)
            if isinstance(source, Artifact):
                folder = ModelFolder(source, job, self.options, scratch, storage)
                folder.update()
                variables |= folder.environment | (RELOADABLE if self.reload else {})
                mounts = [folder.mount]
            else:
                name = "models" if source else "model"
                (scratch / name).mkdir()
                variables |= {"SAGEMAKER_MULTI_MODEL": "true"} if source else {}
                mounts = [Mount(scratch / name, name)]
            if self.shared_code:
                stage_source(self.shared_code, scratch / "code", [], storage)
                variables[SUBMIT_DIRECTORY] = str(runner.base_as_seen(scratch) / "code")
                mounts.append(Mount(scratch / "code", "code"))
            server = Server(
                runner,
                mounts,
                variables,
                quiet=self.quiet,
                attached=self.options.attach,
                no_grace=no_grace,
                startup_seconds=self.startup_seconds,
            )
            with events.progress(f"Starting {runner.image}{requirements_notice(mounts[0].source)}"):
                return RunningContainer(self, stack.enter_context(server), mounts[0].source, folder)

    def report(self, message: str) -> None:
        """Put a line about a request in the container's log, unless it is quiet."""
        if not self.quiet:
            with events.listening(*self.listeners):
                events.say(message)


class RunningContainer(NamedTuple):
    spec: ModelContainer
    server: Server
    path: Path
    """The folder of its model, or of a store's models."""
    folder: ModelFolder | None
    """What fills that folder, if it serves an artifact."""
