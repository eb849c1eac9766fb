"""What the report shows, gathered in bounded memory while the trial streams past."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from sagedock_debugger.report.curve import ThinnedSeries
from sagedock_debugger.trial import Array, SavedStep, Tensor

PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
SAMPLE_SIZE = 10_000
_ACTIVATION = re.compile(r"_(in|out)put(_\d+)?$|/outputs(_\d+)?$")


@dataclass
class ReportSection:
    limit: int
    by_tensor: dict[str, defaultdict[str, ThinnedSeries]] = field(default_factory=dict)
    """Each has a curve for each mode."""
    left_out: set[str] = field(default_factory=set)

    def admits(self, name: str) -> bool:
        if name not in self.by_tensor and len(self.by_tensor) >= self.limit:
            self.left_out.add(name)
            return False
        return True

    def add(self, tensor: Tensor, values: Array | float) -> None:
        by_mode = self.by_tensor.setdefault(tensor.name, defaultdict(ThinnedSeries))
        by_mode[tensor.step.mode].add(tensor.step.number, values)


class Summary:
    """What the report draws, gathered from the first worker that it meets."""

    def __init__(self) -> None:
        self.curves, self.gradients = ReportSection(24), ReportSection(300)
        self.weights, self.activations = ReportSection(24), ReportSection(24)
        self.steps: Counter[str] = Counter()
        self.worker: str | None = None
        self._random = np.random.default_rng(0)

    def wants(self, tensor: Tensor) -> bool:
        section = self._section_of(tensor)
        return section is not None and section.admits(tensor.name)

    def see(self, tensor: Tensor, value: Array) -> None:
        section = self._section_of(tensor)
        if section is self.curves:
            section.add(tensor, float(value.mean()))
        elif section is self.gradients:
            flat = value.ravel()
            section.add(tensor, float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))))
        elif section is not None:
            section.add(tensor, self._percentiles(value.ravel()))

    def end_step(self, step: SavedStep) -> None:
        if self._follows(step):
            self.steps[step.mode] += 1

    def _follows(self, step: SavedStep) -> bool:
        self.worker = self.worker or step.worker
        return step.worker == self.worker

    def _section_of(self, tensor: Tensor) -> ReportSection | None:
        name, collections = tensor.name, tensor.collections
        if not self._follows(tensor.step):
            return None
        if "gradients" in collections:
            return self.gradients if tensor.reduction in (None, "l2") else None
        if tensor.reduction or name == "batch":  # Keras's hook saves the batch's number.
            return None
        if name.startswith("scalar/") or collections & {"losses", "metrics"}:
            return self.curves
        if not tensor.step.trains:
            return None
        if _ACTIVATION.search(name):
            return None if "Loss_input" in name else self.activations
        return self.weights if "weights" in collections else None

    def _percentiles(self, flat: Array) -> Array:
        sample = flat if flat.size <= SAMPLE_SIZE else self._random.choice(flat, SAMPLE_SIZE)
        inner = np.percentile(sample, PERCENTILES[1:-1])
        return np.array([flat.min(), *inner, flat.max()])
