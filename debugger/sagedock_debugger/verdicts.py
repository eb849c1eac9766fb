"""What a rule concluded."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from sagedock_contract.rules import EXIT_ERROR, EXIT_FIRED, EXIT_NOT_EVALUATED
from sagedock_contract.text import printable

FORMAT = 1


@dataclass(frozen=True)
class Verdict:
    rule: str
    status: Literal["fired", "passed", "not_evaluated", "error"]
    message: str
    tensor: str | None = None
    step: int | None = None
    """Counted over all modes."""
    mode: str | None = None
    worker: str | None = None
    value: float | None = None
    threshold: float | None = None

    def as_text(self) -> str:
        line = f"{self.rule} {self.status.replace('_', ' ')}: {self.message}"
        return printable(line)

    def as_json(self) -> str:
        """One line of JSON. JSON has no NaN or infinity, so those are strings."""
        fields = {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in asdict(self).items()
        }
        return json.dumps({"format": FORMAT, **fields})


def exit_code(verdicts: Sequence[Verdict], all_required: bool) -> int:
    """The exit code for these verdicts.

    Of rules that the user did not name, it is enough that some could be evaluated.
    """
    statuses = {verdict.status for verdict in verdicts}
    if "fired" in statuses:
        return EXIT_FIRED
    if "error" in statuses:
        return EXIT_ERROR
    if "not_evaluated" in statuses and (all_required or "passed" not in statuses):
        return EXIT_NOT_EVALUATED
    return 0
