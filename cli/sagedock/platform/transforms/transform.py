"""A batch transform from start to end."""

import concurrent.futures
import os
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path

from sagedock import cancellation, events
from sagedock.containers.server import Server
from sagedock.platform.artifacts import Artifact, identify
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.platform.handle import Handle
from sagedock.platform.model_folder import ModelFolder, requirements_notice
from sagedock.platform.transforms.inputs import Input, find_inputs
from sagedock.platform.transforms.outputs import Destination, open_destination, set_aside
from sagedock.platform.transforms.pipeline import Pipeline
from sagedock.platform.transforms.progress import Progress, TransformResult
from sagedock.platform.transforms.sender import Sender
from sagedock.platform.transforms.settings import TransformJob, negotiate
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError

_POLL_SECONDS = 0.1


class TransformHandle(Handle[TransformResult]):
    """InProgress, and then Completed, Failed if any input did, or Stopped with the outputs so far.

    `wait` raises UserError if the job cannot start, or if its container ends before it does.
    """

    def __init__(self, job: TransformJob) -> None:
        super().__init__()
        self._job = job
        self._result = TransformResult()

    def _run(self) -> TransformResult:
        self._announce("InProgress")
        status = "Stopped"
        with suppress(cancellation.Cancelled), cancellation.cancelled_by(self._stopped):
            events.say(f"Transformed {self._transform()}")
            status = "Failed" if self._result.failures else "Completed"
        self._announce(status)
        return self._result

    def _transform(self) -> Progress:
        inputs = self._find_inputs()
        with temporary_folder() as scratch, ExitStack() as running:
            destination = open_destination(os.fspath(self._job.output), scratch)
            return self._send(inputs, self._start_servers(scratch, running), destination, scratch)

    def _find_inputs(self) -> list[Input]:
        return find_inputs(self._job)

    def _start_servers(self, scratch: Path, running: ExitStack) -> list[Server]:
        artifact = identify(os.fspath(self._job.model))
        if not isinstance(artifact, Artifact):
            raise UserError(
                f"A transform takes one model, but found {artifact}. Name one artifact."
            )
        trained = artifact.fetch_job(scratch)
        job = self._job.following(trained)
        runner = job.make_runner("inference")
        folder = ModelFolder(artifact, trained, job, scratch)
        folder.update()
        server = Server(
            runner,
            [folder.mount],
            folder.environment | job.container_environment(),
            quiet=job.quiet,
            attached=job.attach,
            no_grace=self._stopped,  # nobody is left to take its answers
        )
        with events.progress(f"Starting {runner.image}{requirements_notice(folder.path)}"):
            return [running.enter_context(server)]

    def _send(
        self, inputs: list[Input], servers: list[Server], destination: Destination, scratch: Path
    ) -> Progress:
        job, progress = self._job, Progress(len(inputs))
        self._result = progress.result
        tuning = negotiate(job, servers[0].url)
        split = " and ".join(sorted({"Line" if each.split else "None" for each in inputs}))
        activity = f"Transforming with SplitType={split}, {tuning}"

        async def work() -> None:
            async with aclosing(Sender(servers, job, tuning)) as sender:
                await Pipeline(job, tuning, sender, destination, scratch, progress).run(inputs)

        try:
            with events.progress(activity), BackgroundLoop() as loop:
                working = loop.start(work())
                while concurrent.futures.wait([working], _POLL_SECONDS).not_done:
                    cancellation.check_cancelled()
                working.result()
        finally:
            # A job that ends early must not leave a mixture of new outputs and old ones.
            if finished := {*progress.result.outputs, *progress.result.failures}:
                for name in (each.name for each in inputs if each.name not in finished):
                    set_aside(destination, name)
        for server in servers if len(progress.result.outputs) < len(inputs) else ():
            server.require_running()
        return progress
