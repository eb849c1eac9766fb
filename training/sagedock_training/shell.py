"""Prepares a job, and then becomes a shell where the script would have started."""

import os
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from sagedock_contract.status import TrainStatus
from sagedock_training import log
from sagedock_training.launchers import script_environment
from sagedock_training.local_settings import LocalSettings
from sagedock_training.messages import MessageQueue
from sagedock_training.preparation.job import prepare_job

# In place of ~/.bashrc, which could change the environment. Nothing here is exported.
_START_UP = """\
PS1='(sagedock) \\w \\$ '
trap 'exit 143' TERM
unset HISTFILE
history -c
history -s -- {command}
"""


def become_shell(
    layout: Layout, local: LocalSettings, messages: MessageQueue, scratch: Path
) -> NoReturn:
    """Prepare the job and exec a shell, without connecting to the other hosts."""
    if not (bash := shutil.which("bash")):
        raise UserError("Cannot open a shell: this image has no bash. Add it to the image.")
    with messages.interruptible():
        job = prepare_job(layout, scratch)
    environment = script_environment(job)
    command = shlex.join(replace(job, python="python").script())
    start_up = scratch / "bashrc"
    start_up.write_text(_START_UP.format(command=shlex.quote(command)), errors="surrogateescape")
    log.info(f"this is the environment of {job.entry_point.name}; the up arrow gives its command")
    local.publish(TrainStatus("running", job.packages))
    os.chdir(job.entry_point.folder)
    # Python ignores these, and that would be inherited.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(bash, ["bash", "--rcfile", str(start_up), "-i"], environment)
