"""Writes findings to a file, one JSON object a line, since the streams belong to the handler."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Findings:
    path: Path

    def add(
        self,
        check: str,
        status: Literal["pass", "warn", "fail", "skip"],
        detail: str,
        **facts: object,
    ) -> None:
        """Write one finding. `detail` is for people, and `facts` are for the command."""
        finding = {"check": check, "status": status, "detail": detail, **facts}
        with self.path.open("a") as file:
            print(json.dumps(finding), file=file)

    def has(self, check: str) -> bool:
        with self.path.open() as file:
            return any(json.loads(line)["check"] == check for line in file)
