"""Pipe mode: a channel as a series of named pipes, one for each epoch."""

import errno
import gzip
import itertools
import os
import random
import shutil
import struct
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePath
from typing import IO

from sagedock.platform.jobs.description import JobInput
from sagedock.storage import s3

_RECORD_IO_MAGIC = 0xCED7230A
_POLL_SECONDS = 0.02


def shuffled(objects: Sequence[s3.S3Object], seed: int | None, epoch: int = 0) -> list[s3.S3Object]:
    order = list(objects)
    if seed is not None:
        random.Random(seed + epoch).shuffle(order)
    return order


class Pipes:
    """One host's pipes for a channel. Each appears once the one before it has been opened."""

    def __init__(
        self, folder: Path, channel: JobInput, objects: Sequence[s3.S3Object], storage: s3.Storage
    ) -> None:
        self._channel, self._objects, self._storage = channel, objects, storage
        # The container can replace the folder's path with a link, but not the folder itself.
        self._folder = os.open(folder, os.O_DIRECTORY)
        os.mkfifo(self._name(0), dir_fd=self._folder)

    def feed(self, ended: threading.Event) -> None:
        try:
            for epoch in itertools.count():
                if (descriptor := self._await_reader(epoch, ended)) is None:
                    return
                os.set_blocking(descriptor, True)
                # A script may stop reading at any point, and go on to the next epoch.
                with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
                    os.mkfifo(self._name(epoch + 1), dir_fd=self._folder)
                    for each in shuffled(self._objects, self._channel.shuffle_seed, epoch):
                        self._write(each, pipe)
        finally:
            os.close(self._folder)

    def _name(self, epoch: int) -> str:
        return f"{PurePath(self._channel.path).name}_{epoch}"

    def _await_reader(self, epoch: int, ended: threading.Event) -> int | None:
        flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        while not ended.is_set():
            try:
                return os.open(self._name(epoch), flags, dir_fd=self._folder)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
            ended.wait(_POLL_SECONDS)
        return None

    def _write(self, source: s3.S3Object, pipe: IO[bytes]) -> None:
        found = self._storage.client.get_object(Bucket=source.bucket, Key=source.key)
        with closing(found["Body"]) as body:
            content = gzip.GzipFile(fileobj=body) if self._channel.gzipped else body
            if self._channel.record_io:
                record = content.read()
                header = struct.pack("<II", _RECORD_IO_MAGIC, len(record))
                pipe.writelines((header, record, bytes(-len(record) % 4)))
            else:
                shutil.copyfileobj(content, pipe)
