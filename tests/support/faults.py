"""A disk to fill, and ways to find what a killed command left."""

import json
import subprocess
from contextlib import contextmanager, suppress

from sagedock.storage.leases import LABEL, leases_folder
from support.containers import docker
from support.needs import need


class SmallDisk:
    def __init__(self, path):
        self.path = path

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(1 << 16))

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)


@contextmanager
def small_disk(path):
    path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path])
    need(mount.returncode == 0, "needs the right to mount a small disk")
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def leases():
    """The kind of each, by name."""
    found = {}
    for path in leases_folder().glob("*.json"):
        with suppress(FileNotFoundError):
            found[path.stem] = json.loads(path.read_text())["kind"]
    return found


def labelled(names):
    """The containers and networks that carry these leases' labels."""
    listing = f'--format={{{{.Label "{LABEL}"}}}}'
    labels = f"{docker('ps', '--all', listing)} {docker('network', 'ls', listing)}".split()
    return set(labels) & set(names)
