"""Runs a user's subclass of `smdebug.rules.Rule`."""

import importlib.util
import json
import sys
import traceback
from typing import Any

import smdebug.rules
from smdebug import exceptions
from smdebug.trials import create_trial

from sagedock_contract.errors import UserError
from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import ConcludedError, Rule, describe
from sagedock_debugger.trial import SavedStep, Tensor, TrialReader
from sagedock_debugger.verdicts import Verdict

_NOT_SAVED = (
    exceptions.NoMoreData,
    exceptions.StepNotYetAvailable,
    exceptions.StepUnavailable,
    exceptions.TensorUnavailable,
    exceptions.TensorUnavailableForStep,
)


class CustomRule(Rule):
    def __init__(self, spec: RuleSpec, trial: TrialReader) -> None:
        super().__init__(spec)
        self._class, self._trial = _load_class(spec), trial
        self._rule: Any = None
        self._base_trial: Any = None
        self._invoked = self._loaded = -1
        self._reads: list[tuple[str, float | None]] = []
        self._missing = "It read no tensor."

    def wants(self, tensor: Tensor) -> bool:
        """Want no tensor, since a custom rule reads for itself, through smdebug's Trial."""
        return False

    def end_step(self, step: SavedStep) -> None:
        if step.number <= self._invoked or not self._open():
            return
        self._invoked, self._reads = step.number, []
        try:
            fired = self._invoke(step.number)
        except exceptions.RuleEvaluationConditionMet:
            fired = True
        except _NOT_SAVED as error:
            self._missing = str(error)
            return
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            message = f"At {describe(step)}, it raised {error!r}."
            raise ConcludedError(Verdict(self.name, "error", message, step=step.number)) from error
        self.judged.update(name for name, _ in self._reads)
        if fired:
            name, value = self._reads[-1] if self._reads else (None, None)
            raise ConcludedError(self._finding(step, name, value))

    def why_not_evaluated(self) -> str:
        return f"{self._missing} Add the collections that it reads to the hook config."

    def _open(self) -> bool:
        """Open smdebug's Trial, once that cannot wait for ever for a worker's collections."""
        if self._base_trial is None:
            files = self._trial.collection_files
            if not files or len(files) < json.loads(files[0].read_bytes())["_meta"]["num_workers"]:
                return False
            self._base_trial = create_trial(str(self._trial.folder.absolute()))
            self._base_trial.dynamic_refresh = False
            self._watch_reads(self._base_trial.index_reader)
        return True

    def _invoke(self, number: int) -> bool:
        """Run the user's rule on one step.

        Not through `Rule.invoke`, which lists the whole trial again at every step.
        """
        if number > self._loaded:
            self._base_trial.refresh_data()
            self._loaded = max(self._base_trial.steps(show_incomplete_steps=True), default=-1)
        if self._rule is None:
            self._rule = self._class(self._base_trial, **self.parameters)
        self._rule.req_tensors.clear()
        self._rule.set_required_tensors(number)
        return bool(self._rule.invoke_at_step(number))

    def _watch_reads(self, reader: Any) -> None:
        # Patched so that a verdict can name its tensor, until smdebug reports what a rule reads.
        fetch = reader.fetch_tensor_value

        def fetch_and_note(location: Any) -> Any:
            value = fetch(location)
            is_number = value.size == 1 and value.dtype.kind in "biuf"
            self._reads.append((location.tensorname, float(value.item()) if is_number else None))
            return value

        reader.fetch_tensor_value = fetch_and_note

    def _finding(self, step: SavedStep, name: str | None, value: float | None) -> Verdict:
        threshold = getattr(self._rule, "threshold", None)
        threshold = float(threshold) if isinstance(threshold, int | float) else None
        message = f"At {describe(step)}, its condition was met"
        message += f" after reading {name}" if name else ""
        message += f", which is {value:.4g}" if value is not None else ""
        message += f"; its threshold is {threshold:g}." if threshold is not None else "."
        place = name, step.number, step.mode, step.worker
        return Verdict(self.name, "fired", message, *place, value, threshold)


def _load_class(spec: RuleSpec) -> Any:
    assert spec.file
    if not spec.file.is_file():
        raise UserError(f"There is no file {spec.file}. Name your rule as path.py:Class.")
    found = importlib.util.spec_from_file_location(f"user_rule_{spec.file.stem}", spec.file)
    assert found
    assert found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.append(str(spec.file.absolute().parent))
    try:
        found.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise UserError(f"Importing {spec.file} raised {error!r}. Fix that file.") from None
    rule = getattr(module, spec.name, None)
    if not (isinstance(rule, type) and issubclass(rule, smdebug.rules.Rule)):
        raise UserError(f"{spec.file} has no class {spec.name}(smdebug.rules.Rule). Define it.")
    return rule
