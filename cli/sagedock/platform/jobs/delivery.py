"""Takes a job's outputs to their destinations, while it runs and once it has ended."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sagedock.cancellation import Cancelled, cancelled_by
from sagedock.events import progress, start_thread
from sagedock.platform.jobs.outputs import walks_of
from sagedock.storage.job_folder import JobOutput, JobResult, Unfinished
from sagedock.storage.leases import remove_folder
from sagedock.storage.links import Walk
from sagedock.storage.marks import MarkingStorage
from sagedock.storage.mirror import Mirror
from sagedock.storage.s3 import Storage
from sagedock_contract import aws
from sagedock_contract.errors import UserError

SYNC_SECONDS = 2


class Delivery:
    """The outputs of one job that have a destination, and what this process has copied there."""

    def __init__(self, record: JobResult, storage: Storage) -> None:
        assert record.unfinished
        self._folder, self._is_resumed = record.folder, True
        writer = record.arn or record.times.get("created")
        self._outputs: list[tuple[JobOutput, MarkingStorage, Mirror]] = []
        for number, output in enumerate(record.unfinished.outputs):
            if output.destination:
                marking = MarkingStorage(storage, f"{writer}/{number}")
                self._outputs.append((output, marking, Mirror(output.destination, marking)))

    def restore(self) -> None:
        """Begin the job: fill the shared folders that start with what their destinations hold."""
        self._is_resumed = False
        for output, storage, mirror in self._outputs:
            if output.restored and output.shared:
                shared = self._folder.path / output.shared
                storage.download(
                    f"{output.destination}".rstrip("/") + "/", shared, may_be_empty=True
                )
                mirror.assume_copied(_files_in(shared))

    @contextmanager
    def syncing(self, left: Unfinished) -> Iterator[None]:
        """Copy the continuous outputs in the background. Errors are left for `deliver` to meet."""
        ended = threading.Event()

        def keep_syncing() -> None:
            while not ended.wait(SYNC_SECONDS):
                for output, _, mirror in self._outputs:
                    if output.continuous and (walks := walks_of(output, self._folder, left)):
                        with suppress(OSError, UserError, UnicodeError, Cancelled):
                            mirror.update(_files(walks.values()), is_last=False)

        with cancelled_by(ended):
            thread = start_thread(keep_syncing)
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def deliver(self) -> None:
        """Copy what was gathered in the job's folder, and then remove the unpacked copies."""
        for output, storage, mirror in self._outputs:
            source, destination = self._folder.path / output.name, str(output.destination)
            if source.is_file():
                storage.upload(source, destination)
            elif source.is_dir():
                with progress(f"Copying {output.path or output.name} to {destination}"):
                    if output.continuous and self._is_resumed:
                        # The hosts may have renamed or deleted these since they were copied.
                        _, prefix = aws.split_s3_folder(destination)
                        keys = storage.written(destination)
                        mirror.assume_outdated(key.removeprefix(prefix) for key in keys)
                    mirror.update(_files_in(source), is_last=True)
        if self._folder.gathered.exists():
            # In one step: delivering half of it again would delete the other half's copies.
            remove_folder(self._folder.scratch)
            with suppress(OSError):
                self._folder.gathered.rename(self._folder.scratch)


def _files_in(folder: Path) -> dict[str, Path]:
    return _files([Walk(os.path.realpath(folder), within=folder.resolve())])


def _files(walks: Iterable[Walk]) -> dict[str, Path]:
    """List them backwards, so that smdebug's index is seen before, and copied after, its events."""
    found: dict[str, Path] = {}
    for walk in walks:
        for name, path in replace(walk, backwards=True):
            if path.is_file():
                found.setdefault(name, path)
    return found
