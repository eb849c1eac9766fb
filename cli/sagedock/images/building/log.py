"""A build's steps go to the terminal, and what its tools print to a file."""

import os
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from sagedock.cancellation import Cancelled, check_cancelled
from sagedock.events import say, start_thread
from sagedock.images.catalogue import PLATFORM
from sagedock.images.engine import chosen_engine, docker, remove_leased
from sagedock.storage.cache import cache_folder
from sagedock.storage.leases import Lease
from sagedock_contract.errors import UserError

MIRROR_SETTINGS = ("PIP_INDEX_URL", "SAGEDOCK_CONDA_CHANNEL")
# How the recipe's scripts announce a step of their own. BuildKit puts a number and a time first.
_STEP = re.compile(r"(?:#\d+ [\d.]+ )?==> (.*)")
_SHOWN_LINES = 15
_POLL_SECONDS = 0.2


class BuildLog:
    """Runs a build's commands, for several threads at once, and keeps their output."""

    def __init__(self, name: str) -> None:
        self.path = cache_folder() / "logs" / f"{name}.log"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("")
        self._running: set[subprocess.Popen[bytes]] = set()
        self._cancelled = threading.Event()

    def run(
        self,
        command: Sequence[str | Path],
        *,
        environment: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
        folder: Path | None = None,
    ) -> None:
        """Run a command that must succeed. Standard output goes to `output`, if there is one."""
        tail: deque[str] = deque(maxlen=_SHOWN_LINES)
        with (
            self.path.open("a", buffering=1) as log,
            subprocess.Popen(
                command,
                env={**os.environ, **(environment or {})},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE if output else subprocess.STDOUT,
            ) as process,
        ):
            self._running.add(process)
            if self._cancelled.is_set():
                process.kill()
            start_thread(lambda: self._cancel_on_stop(process))
            try:
                for data in process.stdout or process.stderr or ():
                    log.write(line := data.decode(errors="replace"))
                    tail.extend(filter(str.strip, [line]))
                    if step := _STEP.match(line):
                        say(f"  {step[1]}")
            except BaseException:
                process.kill()
                raise
        self._running.remove(process)
        check_cancelled()
        if process.returncode:
            for line in () if self._cancelled.is_set() else tail:
                say(f"| {line.rstrip()}")
            raise UserError(
                f"The build failed for the reason above, and its whole log is {self.path}. Behind "
                f"a proxy or mirror, set SSL_CERT_FILE, {' and '.join(MIRROR_SETTINGS)}."
            )

    def _cancel_on_stop(self, process: subprocess.Popen[bytes]) -> None:
        try:
            while process.returncode is None:
                check_cancelled()
                time.sleep(_POLL_SECONDS)
        except Cancelled:
            self.cancel()

    def cancel(self) -> None:
        """End the commands of other threads."""
        self._cancelled.set()
        for process in [each for each in list(self._running) if each.poll() is None]:
            # Its children would keep the output open, and go on writing in the cache.
            with suppress(psutil.NoSuchProcess):
                for each in (found := psutil.Process(process.pid), *found.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


@contextmanager
def container(image: str, command: Sequence[str], options: Sequence[str] = ()) -> Iterator[str]:
    """Create a container without starting it, and yield its name. Then remove it."""
    lease = Lease.take("container", engine=chosen_engine())
    create = ["create", f"--name={lease.name}", f"--label={lease.label}", f"--platform={PLATFORM}"]
    try:
        docker(*create, "--log-driver=none", *options, "--", image, *command, holding=lease)
        yield lease.name
    finally:
        if remove_leased(lease):
            lease.release()
