"""Chooses the next trial's hyperparameters from the earlier trials alone, so it keeps no state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sagedock.service.errors import invalid, unsupported
from sagedock.service.state.records import Record

Values = dict[str, str]

# AWS gives no rule for the scale Auto. Ours is logarithmic from this ratio of the bounds.
_WIDE = 100
_MOST_RANDOM_TRIALS = 10


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    is_whole: bool
    scale: str

    @classmethod
    def read(cls, given: Record, is_whole: bool) -> "_Range":
        name, scale = given["Name"], given.get("ScalingType", "Auto")
        try:
            low, high = ((int if is_whole else float)(given[k]) for k in ("MinValue", "MaxValue"))
            if not (math.isfinite(high - low) and low <= high):
                raise ValueError
        except (ValueError, OverflowError):
            kind = "whole numbers" if is_whole else "numbers"
            raise invalid(f"The bounds of {name} must be {kind}, the lower one first.") from None
        if scale == "Auto":
            scale = "Logarithmic" if 0 < low * _WIDE <= high else "Linear"
        if scale == "Logarithmic" and low <= 0:
            raise invalid(f"The scale of {name} is {scale}, so its bounds must be above 0.")
        if scale == "ReverseLogarithmic" and (is_whole or low < 0 or high >= 1):
            raise invalid(f"The scale of {name} is {scale}, so it must run from 0 to below 1.")
        return cls(low, high, is_whole, scale)

    def mirrored(self, value: float) -> float:
        """Convert a value to or from the space that is searched."""
        return 1 - value if self.scale == "ReverseLogarithmic" else value

    def spelled(self, searched: float) -> str:
        value = min(max(self.mirrored(searched), self.low), self.high)
        return str(int(value) if self.is_whole else value)


class Search:
    def __init__(self, config: Record) -> None:
        """Read the config's ranges. Raises if they cannot be searched."""
        self._strategy, ranges = config["Strategy"], config.get("ParameterRanges", {})
        if self._strategy == "Hyperband":
            raise unsupported("the strategy Hyperband")
        self._choices = {
            r["Name"]: r["Values"] for r in ranges.get("CategoricalParameterRanges", [])
        }
        self._ranges = {
            each["Name"]: _Range.read(each, kind == "Integer")
            for kind in ("Integer", "Continuous")
            for each in ranges.get(f"{kind}ParameterRanges", [])
        }
        self.names = [each["Name"] for listed in ranges.values() for each in listed]
        if not self.names or len(set(self.names)) < len(self.names):
            raise invalid("Give ParameterRanges, with each hyperparameter in one range.")
        budget = config["ResourceLimits"].get("MaxNumberOfTrainingJobs")
        if self._strategy == "Grid":
            if self._ranges:
                raise invalid("Grid search takes only categorical ranges.")
            combinations = math.prod(map(len, self._choices.values()))
            if (budget := budget or combinations) != combinations:
                raise invalid(f"MaxNumberOfTrainingJobs must be {combinations}, the grid's size.")
        if not budget:
            raise invalid("Give ResourceLimits.MaxNumberOfTrainingJobs.")
        self.budget: int = budget

    def suggest(self, number: int, seed: int, scored: Sequence[tuple[Values, float]]) -> Values:
        """Choose the values of the trial with this number, from 0. A higher score is better."""
        if self._strategy != "Grid":
            return self._sample((seed * 7919 + number) % 2**32, scored)
        chosen = {}
        for name, choices in self._choices.items():
            number, index = divmod(number, len(choices))
            chosen[name] = choices[index]
        return chosen

    def _sample(self, seed: int, scored: Sequence[tuple[Values, float]]) -> Values:
        import optuna  # which takes longer than the whole start of the service
        from optuna import distributions, samplers

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        space: dict[str, Any] = {
            name: distributions.CategoricalDistribution(choices)
            for name, choices in self._choices.items()
        }
        for name, each in self._ranges.items():
            kind: Any = (
                distributions.IntDistribution if each.is_whole else distributions.FloatDistribution
            )
            low, high = sorted(map(each.mirrored, (each.low, each.high)))
            space[name] = kind(low, high, log=each.scale != "Linear")
        random_trials = min(_MOST_RANDOM_TRIALS, max(2, self.budget // 3))
        study = optuna.create_study(
            direction="maximize",
            sampler=samplers.RandomSampler(seed)
            if self._strategy == "Random"
            else samplers.TPESampler(seed=seed, n_startup_trials=random_trials),
        )
        for values, score in scored:
            searched: dict[str, Any] = dict(values)
            searched |= {n: each.mirrored(float(values[n])) for n, each in self._ranges.items()}
            study.add_trial(
                optuna.trial.create_trial(params=searched, distributions=space, value=score)
            )
        found = study.ask(space).params
        return found | {name: each.spelled(found[name]) for name, each in self._ranges.items()}
