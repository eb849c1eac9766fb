"""A batch transform from start to end."""

import concurrent.futures
import os
from collections.abc import Sequence
from contextlib import ExitStack, aclosing, suppress
from datetime import datetime
from pathlib import Path

from sagedock import cancellation, events
from sagedock.containers.server import Server
from sagedock.handle import Handle
from sagedock.platform.artifacts import StoreListing, find_model
from sagedock.platform.endpoints.model_container import ModelContainer
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.platform.transforms.inputs import Input, find_inputs
from sagedock.platform.transforms.outputs import OutputPlace, open_destination, set_aside
from sagedock.platform.transforms.pipeline import Pipeline
from sagedock.platform.transforms.progress import TransformProgress, TransformResult
from sagedock.platform.transforms.sender import Sender
from sagedock.platform.transforms.settings import TransformJob, negotiate
from sagedock.storage.leases import temporary_folder
from sagedock.storage.s3 import Storage
from sagedock_contract.errors import UserError
from sagedock_contract.files import is_disk_full

_POLL_SECONDS = 0.1


class TransformHandle(Handle[TransformResult]):
    """Runs a transform, which ends Completed, Failed if any input did, or Stopped.

    `wait` raises UserError if the job cannot start, or if its container ends before it does.
    """

    def __init__(
        self,
        job: TransformJob,
        storage: Storage,
        *,
        inputs: Sequence[Input] = (),
        containers: Sequence[ModelContainer] = (),
        scratch: Path | None = None,
        inference_time: datetime | None = None,
    ) -> None:
        """`inputs` and `containers`, which are called in series, replace those that `job` names.

        With an `inference_time`, each answer gets that and an inference id.
        """
        super().__init__()
        self._job, self._storage, self._scratch = job, storage, scratch
        self._inputs, self._containers = inputs, containers
        self._inference_time, self._result = inference_time, TransformResult()

    def _run(self) -> TransformResult:
        self._announce("InProgress")
        status = "Stopped"
        with suppress(cancellation.Cancelled), cancellation.cancelled_by(self._stopped):
            events.say(f"Transformed {self._transform()}")
            status = "Failed" if self._result.failures else "Completed"
        self._announce(status)
        return self._result

    def _transform(self) -> TransformProgress:
        job, storage = self._job, self._storage
        inputs = self._inputs or find_inputs(job, storage)
        with temporary_folder(self._scratch) as scratch, ExitStack() as running:
            destination = open_destination(os.fspath(job.output), scratch, storage)
            # After a stop they get no grace, since nobody is left to take their answers.
            servers = [
                each.start(storage, running, no_grace=self._stopped).server
                for each in self._containers or [self._describe_container()]
            ]
            return self._send(inputs, servers, destination, scratch)

    def _describe_container(self) -> ModelContainer:
        job = self._job
        if isinstance(found := find_model(job.model, job, self._storage), StoreListing):
            raise UserError(f"A transform takes one model, but found {found}. Name one artifact.")
        options, variables = job if found else job.for_hub_model(), job.container_environment()
        return ModelContainer(source=found, options=options, environment=variables, quiet=job.quiet)

    def _send(
        self,
        inputs: Sequence[Input],
        servers: list[Server],
        destination: OutputPlace,
        scratch: Path,
    ) -> TransformProgress:
        job, progress = self._job, TransformProgress(len(inputs))
        self._result = progress.result
        parameters = negotiate(job, servers[0].url)
        split = " and ".join(sorted({"Line" if each.split else "None" for each in inputs}))
        activity = f"Transforming with SplitType={split}, {parameters}"

        async def work() -> None:
            async with aclosing(Sender(servers, job, parameters)) as sender:
                await Pipeline(
                    job, parameters, sender, destination, scratch, progress, self._inference_time
                ).run(inputs)

        try:
            with events.progress(activity), BackgroundLoop() as loop:
                working = loop.start(work())
                while concurrent.futures.wait([working], _POLL_SECONDS).not_done:
                    cancellation.check_cancelled()
                working.result()
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise UserError(
                f"The disk is full ({error.strerror}). {job.output} has the answers to "
                f"{len(progress.result.outputs):,} of {len(inputs):,} files. "
                f"Free some space there and in {scratch.parent}, and run it again."
            ) from None
        finally:
            # A job that ends early must not leave a mixture of new outputs and old ones.
            if finished := {*progress.result.outputs, *progress.result.failures}:
                for name in (each.name for each in inputs if each.name not in finished):
                    set_aside(destination, name)
        for server in servers if len(progress.result.outputs) < len(inputs) else ():
            server.require_running()
        return progress
