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
from pathlib import Path
from typing import IO

from sagedock.service.state.records import Record
from sagedock.storage import s3

_RECORD_IO_MAGIC = 0xCED7230A
_POLL_SECONDS = 0.02


def shuffled(objects: Sequence[s3.Object], channel: Record, epoch: int = 0) -> list[s3.Object]:
    order = list(objects)
    if "ShuffleConfig" in channel:
        random.Random(channel["ShuffleConfig"]["Seed"] + epoch).shuffle(order)
    return order


class Pipes:
    """The first pipe is there from the start, and each later one once the previous is opened."""

    def __init__(self, folder: Path, channel: Record, objects: Sequence[s3.Object]) -> None:
        self._channel, self._objects = channel, objects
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
                    for each in shuffled(self._objects, self._channel, epoch):
                        self._write(each, pipe)
        finally:
            os.close(self._folder)

    def _name(self, epoch: int) -> str:
        return f"{self._channel['ChannelName']}_{epoch}"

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

    def _write(self, source: s3.Object, pipe: IO[bytes]) -> None:
        with closing(s3.client().get_object(Bucket=source.bucket, Key=source.key)["Body"]) as body:
            is_gzipped = self._channel.get("CompressionType") == "Gzip"
            content = gzip.GzipFile(fileobj=body) if is_gzipped else body
            if self._channel.get("RecordWrapperType") == "RecordIO":
                record = content.read()
                header = struct.pack("<II", _RECORD_IO_MAGIC, len(record))
                pipe.writelines((header, record, bytes(-len(record) % 4)))
            else:
                shutil.copyfileobj(content, pipe)
