"""Findings go to a file, one JSON object a line, since the streams belong to the handler."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Findings:
    path: Path

    def add(self, check: str, status: Literal["pass", "warn", "fail", "skip"], detail: str) -> None:
        with self.path.open("a") as file:
            print(json.dumps({"check": check, "status": status, "detail": detail}), file=file)

    def has(self, check: str) -> bool:
        with self.path.open() as file:
            return any(json.loads(line)["check"] == check for line in file)
