"""What a transform has done so far."""

import time
from dataclasses import dataclass, field

from sagedock.events import say
from sagedock.platform.transforms.settings import MIB

REPORT_SECONDS = 5


@dataclass(frozen=True)
class TransformResult:
    """Which inputs of a transform succeeded, and which failed."""

    outputs: dict[str, str] = field(default_factory=dict)
    """For each input that succeeded, by name, the path or S3 address of its output."""
    failures: dict[str, str] = field(default_factory=dict)
    """For each input that failed, by name, which records failed and why."""


class TransformProgress:
    def __init__(self, files: int) -> None:
        self.result = TransformResult()
        self._files = files
        self._records = self._bytes = 0
        self._started = self._reported = time.monotonic()

    def __str__(self) -> str:
        return (
            f"{len(self.result.outputs):,} of {self._files:,} files, {self._records:,} records, "
            f"{self._bytes / MIB:,.1f} MB in {time.monotonic() - self._started:.1f} s"
        )

    def advance(self, records: int, size: int, where: str, share: float) -> None:
        self._records += records
        self._bytes += size
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            say(f"{self}; at {share:.0%} of {where}")
