"""Finds metrics in a job's log with the user's regular expressions, as the platform does."""

import csv
import io
import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import regex

from sagedock.events import say
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.curves import Curve
from sagedock.storage.appending import AppendedFile
from sagedock.storage.job_folder import JobFolder
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

MAX_METRICS = 40
MAX_PATTERN_LENGTH = 500
_COLUMNS = ("metric", "host", "seconds", "value")
_NUMBER_FIX = r"([-+.\w]+) captures any number, and no more."
_EXPONENT = regex.compile(r"[eE][-+]\d+")
_QUICK_SECONDS, _SLOW_SECONDS = 0.01, 0.25
_LINE_END = 1000
_LARGEST_PROGRAM = 100_000


class Metrics:
    """What a job has reported so far."""

    def __init__(self) -> None:
        self.last_values: dict[str, float] = {}
        self.curves: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(Curve))
        """By metric, and then by host."""

    @classmethod
    def load(cls, folder: JobFolder) -> "Metrics":
        metrics = cls()
        with (
            suppress(FileNotFoundError),
            folder.metrics.open(newline="", encoding="utf-8", errors="replace") as file,
        ):
            # A command that was killed may have left half a row.
            for row in csv.reader(line for line in file if line.endswith("\n")):
                with suppress(ValueError):
                    name, host, seconds, value = row
                    metrics.add(name, host, float(seconds), float(value))
        return metrics

    def add(self, name: str, host: str, seconds: float, value: float) -> None:
        self.curves[name][host].add(seconds, value)
        self.last_values[name] = value

    def describe(self, name: str) -> str:
        if name not in self.curves:
            return f"{name}: no line of the log gave a number. Check its regular expression."
        curves = self.curves[name].values()
        values = [value for curve in curves for _, value in curve.points]
        extent = f"from {min(values):g} to {max(values):g}, " if values else ""
        return f"{name}: {self.last_values[name]:g} ({extent}n={sum(c.count for c in curves)})"

    def save_chart(self, folder: JobFolder) -> None:
        if self.curves:
            with published(folder.metrics.with_suffix(".svg")) as file:
                file.write(line_charts(self.curves).encode())


class MetricReader:
    """Finds readings in lines of a log, and saves them. Any thread may give it lines."""

    def __init__(self, patterns: Mapping[str, regex.Pattern[str]], folder: JobFolder) -> None:
        self.metrics = Metrics()
        self._patterns, self._table = patterns, AppendedFile(folder.metrics)
        self._started = time.monotonic()
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def read(self, host: str, line: bytes) -> list[tuple[str, float]]:
        """Return the name and value of each reading in the line."""
        text, found = line.decode(errors="replace"), []
        for name, pattern in self._patterns.items():
            for match in self._find(name, pattern, text):
                with self._lock:
                    if (value := self._take(name, host, match)) is not None:
                        found.append((name, value))
        return found

    def close(self) -> None:
        self._table.close()

    def _find(self, name: str, pattern: regex.Pattern[str], text: str) -> list[regex.Match[str]]:
        """Every match that a bounded search finds. A progress bar has many in one line."""
        found: list[regex.Match[str]] = []

        def search(start: int, seconds: float) -> bool:
            start = max(start, found[-1].end()) if found else start
            # Only a slow search lets go of the GIL, since taking it back can cost milliseconds.
            is_slow = seconds > _QUICK_SECONDS
            with suppress(TimeoutError):
                for match in pattern.finditer(text, start, concurrent=is_slow, timeout=seconds):
                    found.append(match)
                return True
            return False

        if not search(0, _QUICK_SECONDS) and not search(0, _SLOW_SECONDS):
            # The latest value is at the end. Starting at a space keeps each word whole.
            if len(text) > _LINE_END and (
                space := regex.search(r"\s", text, pos=len(text) - _LINE_END)
            ):
                search(space.start(), _SLOW_SECONDS)
            fault = f"is too slow for a line of {len(text):,} characters, and may miss values in it"
            self._warn(name, fault, "Begin it with fixed text, and nest no repetitions.")
        return found

    def _record(self, name: str, host: str, value: float) -> None:
        seconds = round(time.monotonic() - self._started, 3)
        rows = io.StringIO()
        heading = [] if self.metrics.curves else [_COLUMNS]
        csv.writer(rows).writerows([*heading, (name, host, seconds, value)])
        self._table.write(rows.getvalue().encode(errors="replace"))
        self.metrics.add(name, host, seconds, value)

    def _take(self, name: str, host: str, match: regex.Match[str]) -> float | None:
        if not (text := match[1]):
            return None
        try:
            value = float(text)
        except ValueError:
            self._warn(name, f"skips {text[:40]!r}, which is not a number")
            return None
        self._record(name, host, value)
        if rest := _EXPONENT.match(match.string, match.end(1)):
            self._warn(name, f"reads {text}{rest[0]} as {text}, as SageMaker would")
        return value

    def _warn(self, name: str, fault: str, fix: str = _NUMBER_FIX) -> None:
        if name not in self._warned:
            self._warned.add(name)
            say(f"The metric {name} {fault}. {fix}")


def compile_patterns(definitions: Mapping[str, str]) -> dict[str, regex.Pattern[str]]:
    if len(definitions) > MAX_METRICS:
        raise UserError(f"SageMaker allows a job {MAX_METRICS} metrics. Define fewer.")
    return {name: _compile(name, text) for name, text in definitions.items()}


def _compile(name: str, text: str) -> regex.Pattern[str]:
    if len(text) > MAX_PATTERN_LENGTH:
        raise UserError(f"The metric {name} is over {MAX_PATTERN_LENGTH} characters. Shorten it.")
    if _unrolled_size(text) > _LARGEST_PROGRAM:
        raise UserError(f"The metric {name} repeats too much. Use * in place of large counts.")
    try:
        pattern = regex.compile(text)
    except (regex.error, RecursionError) as error:
        raise UserError(
            f"The metric {name} is not a valid regular expression ({error}). Fix it."
        ) from None
    if not pattern.groups:
        raise UserError(f"The metric {name} captures nothing. Put parentheses around the number.")
    return pattern


def _unrolled_size(text: str) -> int:
    """An upper bound on the copies that compiling makes, one for each required repetition."""
    counts = [int(count) + 1 for count in regex.findall(r"(?<!\)\s*)\{\s*(\d+)", text)]
    of_groups = [int(count or 1) + 1 for count in regex.findall(r"\)\s*(?:\+|\{\s*(\d+))", text)]
    return math.prod(of_groups, start=max(counts, default=1))
