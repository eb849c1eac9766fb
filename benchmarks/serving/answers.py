"""Requests whose answers are known, and the check that every reply goes through."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError

TOLERANCE = 1e-4


class BadAnswer(UserError):
    """A server that answers wrongly, or not at all, gets no figure."""


@dataclass(frozen=True)
class Case:
    path: str
    content_type: str
    body: bytes
    answer: Any
    tolerance: float = TOLERANCE

    def check(self, status: int, reply: bytes) -> None:
        if status != 200:
            raise BadAnswer(f"{self.path} gave status {status}: {reply[:300]!r}")
        try:
            right = matches(json.loads(reply), self.answer, self.tolerance)
        except ValueError:
            right = False
        if not right:
            raise BadAnswer(
                f"{self.path} gave a wrong answer: {reply[:300]!r}. "
                f"The right one is {json.dumps(self.answer)[:300]}"
            )


def matches(given: Any, wanted: Any, tolerance: float = TOLERANCE) -> bool:
    """Whether the nesting and the text are the same, and every number is within the tolerance."""
    if isinstance(wanted, dict):
        return (
            isinstance(given, dict)
            and given.keys() == wanted.keys()
            and all(matches(given[key], wanted[key], tolerance) for key in wanted)
        )
    if isinstance(wanted, list):
        return (
            isinstance(given, list)
            and len(given) == len(wanted)
            and all(map(matches, given, wanted, itertools.repeat(tolerance)))
        )
    if isinstance(wanted, str):
        return bool(given == wanted)
    return type(given) in (int, float) and abs(given - wanted) <= tolerance


def read_cases(folder: Path, path: str = "/invocations") -> list[Case]:
    listed = json.loads((folder / "cases.json").read_text())
    answers, tolerance = listed["answers"], listed.get("tolerance") or TOLERANCE
    if any(matches(*pair, tolerance) for pair in itertools.combinations(answers, 2)):
        raise UserError(
            f"Two requests in {folder} have the same answer, so one that went to the wrong caller "
            "would pass. Make their inputs differ more."
        )
    return [
        Case(
            path, listed["content_type"], (folder / f"{index}.body").read_bytes(), answer, tolerance
        )
        for index, answer in enumerate(answers)
    ]
