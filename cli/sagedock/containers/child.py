"""An instance that is followed through a child of this process."""

import io
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from sagedock.containers.runner import Instance, Launch


class ChildInstance(Instance):
    """An instance whose streams and exit code are a child's: the program, or Docker's client."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        launch: Launch,
        resources: ExitStack,
    ) -> None:
        """Start the child, and take over what `resources` holds until it is closed."""
        self.key = launch.key
        relayed = launch.streams != "terminal"
        self._process = subprocess.Popen(
            command,
            env=environment,
            cwd=launch.base,
            bufsize=0,
            stdin=None if launch.streams else subprocess.DEVNULL,
            stdout=subprocess.PIPE if relayed else None,
            stderr=subprocess.PIPE if relayed else None,
            # So that Ctrl-C reaches us alone, and we decide what follows.
            start_new_session=relayed,
        )
        self._resources = resources.pop_all()
        self.stdout = self._process.stdout or io.BytesIO()
        self.stderr = self._process.stderr or io.BytesIO()

    def wait(self, seconds: float | None = None) -> int | None:
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def close(self) -> None:
        self._resources.close()
        self.wait()
