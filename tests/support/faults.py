"""Ways to hold work at a stage, a disk to fill, and ways to find what a killed command left."""

import fcntl
import io
import json
import os
import random
import signal
import subprocess
from contextlib import contextmanager, suppress

from sagedock.storage.leases import LABEL, leases_folder
from support.containers import docker
from support.files import write_tree
from support.needs import need
from support.waiting import wait_until

# A stage is held from when GATES/<stage> appears until GATES/<stage>.held is removed.
GATE = 'gate() { touch "$GATES/$1"; while [ -e "$GATES/$1.held" ]; do sleep 0.05; done; }'


def chance_for(stage, fault):
    return random.Random(f"{os.environ.get('FAULT_SEED', 1)} {stage} {fault}")


class Gates:
    def __init__(self, folder):
        self.folder = write_tree(folder, {})

    def hold(self, *stages):
        write_tree(self.folder, {f"{stage}.held": "" for stage in stages})

    def release(self, *stages):
        for stage in stages:
            (self.folder / f"{stage}.held").unlink(missing_ok=True)

    def holds(self, stage):
        return (self.folder / f"{stage}.held").exists()

    def reached(self, stage):
        return (self.folder / stage).exists()

    def go_through(self, stage):
        (self.folder / stage).touch()
        wait_until(lambda: not self.holds(stage), f"the end of {stage}")


class HeldFile(io.FileIO):
    """A file with a kernel lease on it. Whoever else opens it waits until this is closed."""

    def __init__(self, path):
        super().__init__(path)
        fcntl.fcntl(self, fcntl.F_SETSIG, signal.SIGURG)  # one that is ignored
        fcntl.fcntl(self, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def is_wanted(self):
        return fcntl.fcntl(self, fcntl.F_GETLEASE) != fcntl.F_WRLCK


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
def small_disk(path, size="4m"):
    path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path])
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
