"""Writes gzipped tars, which appear only when they are whole."""

import tarfile
from pathlib import Path

from isal import igzip

from sagedock_contract.files import published

_BUFFER_BYTES = 1 << 18


def pack(folder: Path, archive: Path) -> None:
    # Weights barely compress, so a higher level would only cost time.
    with (
        published(archive) as file,
        igzip.IGzipFile("", "wb", 1, file) as compressed,  # type: ignore[no-untyped-call]
        tarfile.TarFile(fileobj=compressed, mode="w", copybufsize=_BUFFER_BYTES) as packed,
    ):
        for entry in sorted(folder.iterdir()):
            packed.add(entry, entry.name)
