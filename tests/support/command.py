"""The `sagedock` command, run as a user would run it."""

import os
import subprocess
import sys
import tarfile

SAGEDOCK = [sys.executable, "-W", "error", "-m", "sagedock"]


def sagedock(*arguments, cwd=None, environment=()):
    return subprocess.run(
        [*SAGEDOCK, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | dict(environment),
        capture_output=True,
        text=True,
    )


def one_line_error(done):
    """The message of a command that failed as it should: with one line and no traceback."""
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    return line


def files_in(archive):
    """{name: text} for an archive that a job left."""
    with tarfile.open(archive) as tar:
        return {info.name: tar.extractfile(info).read().decode() for info in tar if info.isfile()}
