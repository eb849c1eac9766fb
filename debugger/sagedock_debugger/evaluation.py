"""One pass over a trial, which reads each tensor once for all the rules and the report."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.report.summary import Summary
from sagedock_debugger.rules import BUILT_IN
from sagedock_debugger.rules.base import ConcludedError, Rule
from sagedock_debugger.rules.custom import CustomRule
from sagedock_debugger.trial import (
    Array,
    DamagedError,
    SavedStep,
    Tensor,
    TrialReader,
    warn_of_damage,
)
from sagedock_debugger.verdicts import Verdict

_NO_STEPS = "No step was saved. The script must make an smdebug hook and register its model."


class _RuleRun:
    """One rule that the user asked for. Each worker's tensors get an instance of their own."""

    def __init__(
        self, spec: RuleSpec, trial: TrialReader, announce: Callable[[Verdict], None]
    ) -> None:
        self._spec, self._announce = spec, announce
        self._custom = CustomRule(spec, trial) if spec.file else None
        self._rules: dict[str, Rule] = {}
        self.verdict: Verdict | None = None

    def rule_for(self, worker: str) -> Rule:
        if worker not in self._rules:
            self._rules[worker] = self._custom or BUILT_IN[self._spec.name](self._spec)
        return self._rules[worker]

    def attempt(self, check: Callable[[], None]) -> None:
        """Take one of the rule's steps. A rule ends with its first finding."""
        if self.verdict is None:
            try:
                # An earlier value that a rule reads again may have been replaced by a restart.
                with suppress(DamagedError):
                    check()
            except ConcludedError as conclusion:
                self.verdict = conclusion.verdict
                self._announce(self.verdict)

    def conclude(self) -> Verdict:
        rules = list(self._rules.values())
        for rule in rules:
            self.attempt(rule.finish)
        if self.verdict is None:
            if judged := set().union(*(rule.judged for rule in rules)):
                what = f"{len(judged)} tensors" if len(judged) > 1 else next(iter(judged))
                self.verdict = Verdict(self._spec.name, "passed", f"Found nothing in {what}.")
            else:
                why = rules[0].why_not_evaluated() if rules else _NO_STEPS
                self.verdict = Verdict(self._spec.name, "not_evaluated", why)
            self._announce(self.verdict)
        return self.verdict


def evaluate_rules(
    trial: TrialReader,
    steps: Iterable[tuple[SavedStep, list[Tensor]]],
    specs: Sequence[RuleSpec],
    announce: Callable[[Verdict], None],
    summary: Summary | None = None,
) -> list[Verdict]:
    """Run the rules, announcing each finding as it occurs and the other verdicts at the end."""
    runs = [_RuleRun(spec, trial, announce) for spec in specs]
    with np.errstate(all="ignore"):  # Overflows and NaNs are what the rules are looking for.
        for step, tensors in steps:
            active = [(run, run.rule_for(step.worker)) for run in runs if not run.verdict]
            for tensor in tensors:
                readers = [(run, rule) for run, rule in active if rule.wants(tensor)]
                charted = summary is not None and summary.wants(tensor)
                if (readers or charted) and (value := _read_numbers(tensor)) is not None:
                    for run, rule in readers:
                        run.attempt(partial(rule.receive, tensor, value))
                    if summary and charted:
                        summary.see(tensor, value)
            for run, rule in active:
                run.attempt(partial(rule.end_step, step))
            if summary:
                summary.end_step(step)
        return [run.conclude() for run in runs]


def _read_numbers(tensor: Tensor) -> Array | None:
    try:
        value = tensor.read()
    except DamagedError as error:
        warn_of_damage(str(error))
        return None
    if value.dtype.kind == "c":
        return np.abs(value)
    if value.dtype.kind not in "biuf" or not value.size:
        return None
    # Half precision overflows when summed, and small integers wrap.
    return value if value.dtype.itemsize >= 4 else value.astype(np.float32)
