"""A batch transform from start to end."""

import os
import tempfile
from contextlib import aclosing
from pathlib import Path

from sagedock import events
from sagedock.containers import Mount, make_runner
from sagedock.containers.server import ServingContainer
from sagedock.platform.artifacts import Artifact, identify
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.platform.transforms.inputs import find_inputs
from sagedock.platform.transforms.outputs import open_destination
from sagedock.platform.transforms.pipeline import Pipeline
from sagedock.platform.transforms.progress import Progress, TransformResult
from sagedock.platform.transforms.sender import Sender
from sagedock.platform.transforms.settings import TransformJob, negotiate
from sagedock_contract.errors import UserError


def transform(job: TransformJob) -> TransformResult:
    """Write `<name>.out` for each input that succeeds, and say which did not.

    Raises UserError if the job cannot start, or if its container ends before it does.
    """
    artifact = identify(os.fspath(job.model))
    if not isinstance(artifact, Artifact):
        raise UserError(f"A transform takes one model, but found {artifact}. Name one artifact.")
    inputs = find_inputs(job)
    image = job.image_for("inference")
    runner = make_runner(job.runner, image, job.limits)
    with tempfile.TemporaryDirectory(prefix="sagedock-") as folder:
        scratch = Path(folder)
        destination = open_destination(os.fspath(job.output), scratch)
        artifact.fetch(scratch)
        container = ServingContainer(
            runner,
            [Mount(artifact.folder(scratch), "model")],
            job.container_environment(),
            job.limits,
            quiet=job.quiet,
        )
        try:
            with events.progress(f"Starting {image}"):
                container.start()
            tuning = negotiate(job, container.url)
            split = " and ".join(sorted({"Line" if each.split else "None" for each in inputs}))
            activity = f"Transforming with SplitType={split}, {tuning}"
            progress = Progress(len(inputs))

            async def work() -> None:
                async with aclosing(Sender(container, job, tuning)) as sender:
                    await Pipeline(job, tuning, sender, destination, scratch, progress).run(inputs)

            with events.progress(activity), BackgroundLoop() as loop:
                loop.run(work())
            if len(progress.result.outputs) < len(inputs):
                container.require_running()
        except KeyboardInterrupt:
            container.abandon()  # nobody is left to take its answers
            raise
        finally:
            container.stop()
    events.say(f"Transformed {progress}")
    return progress.result
