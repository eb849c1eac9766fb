"""The completion criteria that end a tuning job which has stopped improving."""

from collections.abc import Iterable
from dataclasses import dataclass

from sagedock.service.state.records import Record

_IMPROVEMENT = 0.01
# AWS does not publish its test of convergence. Ours is this many trials with no improvement.
_CONVERGED = 10


@dataclass
class Stagnation:
    """Counts the trials in a row that have not beaten the best before them by 1%."""

    count: int = 0
    longest: int = 0
    """A criterion that was met stays met, whatever the trials that were still running give."""
    converged_at: float | None = None

    @classmethod
    def of(cls, scores: Iterable[tuple[float, float]]) -> "Stagnation":
        """Read each trial's end time and score. A higher score is better."""
        found, best = cls(), None
        for time, score in sorted(scores):
            is_better = best is None or (score > best and score - best >= _IMPROVEMENT * abs(best))
            best = score if best is None else max(best, score)
            found.count = 0 if is_better else found.count + 1
            found.longest = max(found.longest, found.count)
            if found.count == _CONVERGED and found.converged_at is None:
                found.converged_at = time
        return found

    def meets(self, criteria: Record) -> bool:
        most = criteria.get("BestObjectiveNotImproving", {}).get(
            "MaxNumberOfTrainingJobsNotImproving"
        )
        on_convergence = criteria.get("ConvergenceDetected", {}).get("CompleteOnConvergence")
        has_converged = on_convergence == "Enabled" and self.converged_at is not None
        return has_converged or (most is not None and self.longest >= most)

    @property
    def details(self) -> Record:
        """As DescribeHyperParameterTuningJob gives it."""
        converged = {"ConvergenceDetectedTime": self.converged_at} if self.converged_at else {}
        return {"NumberOfTrainingJobsObjectiveNotImproving": self.count, **converged}
