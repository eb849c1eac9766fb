"""How far `train` has come, in the file that SAGEDOCK_STATUS_FILE names."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from sagedock_contract.errors import UserError
from sagedock_contract.files import published
from sagedock_contract.json_files import read_object

FORMAT = 1


@dataclass(frozen=True)
class TrainStatus:
    stage: Literal["preparing", "running"]
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each package that the requirements installed."""


def write_status(path: Path, status: TrainStatus) -> None:
    with published(path) as file:
        file.write(json.dumps({"format": FORMAT, **asdict(status)}).encode())


def read_status(path: Path) -> TrainStatus | None:
    """The status in the file, or None if there is none, as with any image but ours."""
    try:
        found = read_object(path) if path.is_file() and not path.is_symlink() else {}
        return TrainStatus(found["stage"], dict(found["packages"]))
    except (UserError, LookupError, TypeError, ValueError):
        return None
