"""What the checks found, and its form as JSON."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Literal

Status = Literal["pass", "warn", "fail", "skip"]

_JSON_FORMAT = 1


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    """What was seen and, for a warning or a failure, how to fix it."""


@dataclass
class Report:
    subjects: dict[str, list[Finding]] = field(default_factory=dict)

    def add(self, subject: str, findings: Iterable[Finding]) -> None:
        self.subjects.setdefault(subject, []).extend(findings)

    @property
    def passed(self) -> bool:
        return not self.counts()["fail"]

    def as_json(self) -> str:
        findings = [
            {"subject": subject, **asdict(finding)}
            for subject, own in self.subjects.items()
            for finding in own
        ]
        document = {"format": _JSON_FORMAT, "passed": self.passed, "findings": findings}
        return json.dumps(document, indent=2)

    def counts(self) -> Counter[Status]:
        return Counter(finding.status for own in self.subjects.values() for finding in own)
