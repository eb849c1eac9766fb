"""The settings for a job that is run locally. SageMaker sets none of them."""

import os
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.settings import read_bool
from sagedock_contract.status import TrainStatus, write_status
from sagedock_training import log

_ATTACH, _SHELL, _STATUS_FILE = "SAGEDOCK_ATTACH", "SAGEDOCK_SHELL", "SAGEDOCK_STATUS_FILE"


@dataclass(frozen=True)
class LocalSettings:
    attach: bool
    shell: bool
    status_file: str

    @classmethod
    def take_from_environment(cls) -> "LocalSettings":
        """Read the settings and unset them, so that a `train` in the shell does not get them."""
        found = cls(
            read_bool(_ATTACH, False), read_bool(_SHELL, False), os.environ.get(_STATUS_FILE, "")
        )
        for name in (_ATTACH, _SHELL, _STATUS_FILE):
            os.environ.pop(name, None)
        return found

    def publish(self, status: TrainStatus) -> None:
        try:
            if self.status_file:
                write_status(Path(self.status_file), status)
        except OSError as error:
            log.warn(f"cannot write {self.status_file}: {error.strerror}. Correct {_STATUS_FILE}.")
