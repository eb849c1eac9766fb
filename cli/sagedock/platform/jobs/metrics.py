"""Finds metrics in a job's log with the user's regular expressions, as the platform does."""

import csv
import math
import re
import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

from sagedock.platform.jobs.chart import line_charts
from sagedock_contract.errors import UserError

MAX_METRICS = 40
MAX_PATTERN_LENGTH = 500


@dataclass(frozen=True, slots=True)
class Reading:
    metric: str
    host: str
    seconds: float
    value: float


class Metrics:
    def __init__(self, definitions: Mapping[str, str]) -> None:
        if len(definitions) > MAX_METRICS:
            raise UserError(f"SageMaker allows a job {MAX_METRICS} metrics. Define fewer.")
        self._patterns = {name: _compile(name, text) for name, text in definitions.items()}
        self._started = time.monotonic()
        self._readings: list[Reading] = []

    def read(self, host: str, line: bytes) -> None:
        for name, pattern in self._patterns.items():
            # A progress bar redraws itself many times within one line.
            for match in pattern.finditer(line.decode(errors="replace")):
                try:
                    value = float(match[1])
                except (TypeError, ValueError):
                    continue
                if math.isfinite(value):
                    seconds = round(time.monotonic() - self._started, 3)
                    self._readings.append(Reading(name, host, seconds, value))

    def last_values(self) -> dict[str, float]:
        return {reading.metric: reading.value for reading in self._readings}

    def summary(self) -> list[str]:
        lines = []
        for name in self._patterns:
            values = [reading.value for reading in self._readings if reading.metric == name]
            lines.append(
                f"{name}: {values[-1]:g} (from {min(values):g} to {max(values):g}, n={len(values)})"
                if values
                else f"{name}: no line of the log gave a number. Check its regular expression."
            )
        return lines

    def save(self, folder: Path) -> None:
        if not self._readings:
            return
        with (folder / "metrics.csv").open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(("metric", "host", "seconds", "value"))
            table.writerows(map(astuple, self._readings))
        charts: dict[str, dict[str, list[tuple[float, float]]]] = {}
        for reading in self._readings:
            curve = charts.setdefault(reading.metric, {}).setdefault(reading.host, [])
            curve.append((reading.seconds, reading.value))
        (folder / "metrics.svg").write_text(line_charts(charts), encoding="utf-8")


def _compile(name: str, text: str) -> re.Pattern[str]:
    if len(text) > MAX_PATTERN_LENGTH:
        raise UserError(f"The metric {name} is over {MAX_PATTERN_LENGTH} characters. Shorten it.")
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UserError(f"The metric {name} is no regular expression ({error}). Mend it.") from None
    if not pattern.groups:
        raise UserError(f"The metric {name} captures nothing. Put parentheses around the number.")
    return pattern
