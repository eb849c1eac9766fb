"""The targets, and whether the figures meet them."""

import operator
import statistics
from dataclasses import dataclass
from typing import Literal

from benchmarks.serving.parts import REAL_MODELS
from benchmarks.serving.parts.formats import DIRECT
from benchmarks.serving.parts.gpu import ONE_WORKER
from benchmarks.serving.parts.multi_model import UNSHARED
from benchmarks.serving.parts.sharing import LIBRARIES
from benchmarks.serving.samples import Samples, paired_ratios

Relation = Literal["at least", "at most", "under"]
_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """A bound on a series' figure, or with a baseline on its ratio to that, or its excess."""

    parts: tuple[str, ...]
    title: str
    measure: str
    relation: Relation
    bound: float
    baseline: str | None = None
    series: str = "sagedock"
    is_excess: bool = False

    def by_round(self, *parts: Samples) -> list[float]:
        """Of several parts, the geometric mean. Empty unless all that it needs was measured."""
        if len(parts) > 1:
            return list(
                map(statistics.geometric_mean, zip(*map(self.by_round, parts), strict=False))
            )
        ours = parts[0].of(self.series, self.measure)
        if self.baseline is None:
            return ours
        theirs = parts[0].of(self.baseline, self.measure)
        return (
            list(map(operator.sub, ours, theirs)) if self.is_excess else paired_ratios(ours, theirs)
        )

    def verdict(self, values: list[float]) -> str:
        """The median decides. Where the rounds disagree, the verdict says how many are with it."""
        holds = _HOLDS[self.relation]
        met = holds(statistics.median(values), self.bound)
        agreeing = sum(holds(value, self.bound) == met for value in values)
        word = "met" if met else "**missed**"
        return word if agreeing == len(values) else f"{word} in {agreeing} of {len(values)} rounds"


class Worst(Target):
    """A bound on whichever series has the greatest median."""

    def by_round(self, *parts: Samples) -> list[float]:
        figures = (parts[0].of(name, self.measure) for name in parts[0].series)
        return max(figures, key=statistics.median)


def _on_gpu(title: str, bound: float, peer: str, series: str) -> Target:
    return Target(_GPU, title, "per_second_32", "at least", bound, peer, series)


def _rate(parts: tuple[str, ...], title: str, bound: float, peer: str, series: str) -> Target:
    return Target(parts, title, "per_second", "at least", bound, peer, series)


def _one_more(part: str, model: str, milliseconds: float, mebibytes: float) -> list[Target]:
    return [
        Target((part,), f"{model}: load and first answer, ms", "load_ms", "under", milliseconds),
        Target((part,), f"{model}: memory, MiB", "mebibytes", "under", mebibytes),
    ]


def _many(title: str, measure: str) -> Target:
    title = f"{title} with 500 models ÷ with 10"
    return Target(("many-models",), title, measure, "at most", 1.2, "10 models", "500 models")


_REAL, _SMALL, _FAST = tuple(REAL_MODELS), ("small",), "sagedock-optimized"
_GPU = ("gpu-pictures", "gpu-text")
TARGETS = [
    _rate(_REAL, "Real models, optimized: throughput ÷ tuned AWS", 2, "aws-tuned", _FAST),
    _rate(_REAL, "The same ÷ mosec", 1.8, "mosec", _FAST),
    _rate(_REAL, "The same ÷ mosec, hand-converted", 0.9, "mosec-converted", _FAST),
    _rate(_REAL, "Real models, not optimized: throughput ÷ mosec", 1, "mosec", "sagedock"),
    Target(
        _REAL, "The same: one caller's median ÷ stock AWS", "median_ms", "at most", 1, "aws-stock"
    ),
    _rate(
        ("huggingface",),
        "A text classifier with no script, optimized: throughput ÷ tuned Hugging Face",
        2,
        "huggingface-tuned",
        _FAST,
    ),
    _rate(_SMALL, "Small network, optimized: throughput ÷ mosec", 1.5, "mosec", _FAST),
    _rate(_SMALL, "Small network: throughput ÷ tuned AWS", 2.5, "aws-tuned", "sagedock"),
    _rate(_SMALL, "The same ÷ mosec", 1, "mosec", "sagedock"),
    _rate(_SMALL, "The same ÷ tuned AWS, both batching", 4, "aws-batch", "sagedock-batch"),
    _rate(_SMALL, "The same ÷ mosec, both batching", 0.8, "mosec-batch", "sagedock-batch"),
    Target(
        _SMALL, "Small network: one caller's median ÷ the floor", "median_ms", "at most", 2, "floor"
    ),
    Target(("start",), "Start ÷ importing torch and loading", "seconds", "at most", 1.2, "floor"),
    Target(
        ("workers",),
        "Memory of four workers ÷ one",
        "mebibytes",
        "at most",
        1.3,
        baseline="300 MB, 1 worker",
        series="300 MB, 4 workers",
    ),
    Target(("heads",), "One more ResNet-50 head: memory, MiB", "mebibytes", "under", 25),
    Target(
        ("heads",),
        "The same: ms that sharing adds to its load",
        "load_ms",
        "at most",
        300,
        baseline=UNSHARED,
        is_excess=True,
    ),
    *(
        Target(
            ("imports",),
            f"A second {name} model: ms beyond `model_fn`",
            "beyond_ms",
            "at most",
            300,
            series=name,
        )
        for name in LIBRARIES
    ),
    *_one_more("multi-model", "One more small model", 50, 10),
    *_one_more("vision", "The same with torchvision and OpenCV", 50, 10),
    *_one_more("tensorflow", "One more TensorFlow model", 400, 50),
    _many("Load time", "load_ms"),
    _many("Latency", "median_ms"),
    Target(
        ("train",), "`train` ÷ the toolkit's PyTorch mode", "seconds", "at most", 0.15, "aws-stock"
    ),
    Worst(("formats",), "The worst format: served, less 0.4 ms, ÷ direct", "ratio", "at most", 1.5),
    Target(("transform",), "A transform ÷ the library", "seconds", "at most", 1.5, DIRECT),
    _on_gpu("GPU: throughput ÷ tuned AWS", 1, "aws-tuned", "sagedock"),
    _on_gpu("GPU, optimized: throughput ÷ mosec, rewritten", 2, "mosec-rewritten", _FAST),
    _on_gpu("The same ÷ stock AWS", 10, "aws-stock", _FAST),
    Target(
        _GPU,
        "The same: one caller's median ÷ one plain worker",
        "median_ms",
        "under",
        0.75,
        ONE_WORKER,
        _FAST,
    ),
    Target(
        ("gpu-one-more",),
        "One more ResNet-50, optimized: GPU memory, MiB",
        "gpu_mebibytes",
        "under",
        150,
        series=_FAST,
    ),
]
