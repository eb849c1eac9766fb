"""What all rules share."""

import re
from collections.abc import Iterable
from typing import ClassVar, NoReturn

from sagedock_contract.rules import RuleSpec, collections_of, patterns_of
from sagedock_debugger.trial import Array, SavedStep, Tensor
from sagedock_debugger.verdicts import Verdict

REGISTER_LOSS_HINT = "In PyTorch, the script must also call hook.register_loss(criterion)."


class ConcludedError(Exception):
    """Ends a rule before the trial does."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Rule:
    """Sees the tensors that it wants, in the order in which they were saved."""

    needs: ClassVar[str] = "a value to judge"
    """What the rule requires besides the right tensors. It completes the sentence "It needs"."""
    hint: ClassVar[str] = ""
    """What else to do when the tensors are missing."""
    training_only: ClassVar[bool] = True
    reductions: ClassVar[tuple[str, ...]] = ()
    """The saved reductions that can stand in for the whole tensor."""

    def __init__(self, spec: RuleSpec) -> None:
        self.name, self.parameters = spec.name, spec.parameters
        self.collections, self.patterns = collections_of(spec), patterns_of(spec)
        self.judged: set[str] = set()
        """Names of tensors on which it could have fired. Without any, it has not passed."""
        self._received = False

    def selects(self, tensor: Tensor) -> bool:
        return not tensor.collections.isdisjoint(self.collections) or matches(tensor, self.patterns)

    def wants(self, tensor: Tensor) -> bool:
        return (
            (tensor.step.trains or not self.training_only)
            and tensor.reduction in (None, *self.reductions)
            and self.selects(tensor)
        )

    def receive(self, tensor: Tensor, value: Array) -> None:
        self._received = True
        self.see(tensor, value)

    def see(self, tensor: Tensor, value: Array) -> None:
        pass

    def end_step(self, step: SavedStep) -> None:
        pass

    def finish(self) -> None:
        pass

    def why_not_evaluated(self) -> str:
        """Why nothing was judged, and the fix."""
        if self._received:
            return f"Too little was saved. It needs {self.needs}."
        wanted = [f"the collection {name}" for name in self.collections]
        wanted += [f"a collection with include_regex {pattern}" for pattern in self.patterns]
        return (
            f"Its tensors were not saved. Add {' and '.join(wanted)} to the hook config, "
            f"or train with --rule {self.name}. {self.hint}"
        ).strip()

    def fire(self, tensor: Tensor, what: str, value: float, threshold: float | None) -> NoReturn:
        """End the rule with a finding.

        `what` follows the tensor's name, and may hold {value} and {threshold}.
        """
        step = tensor.step
        said = what.format(value=f"{value:.4g}", threshold=f"{threshold or 0:.6g}")
        raise ConcludedError(
            Verdict(
                self.name,
                "fired",
                f"At {describe(step)}, {tensor.name} {said}.",
                tensor.name,
                step.number,
                step.mode,
                step.worker,
                float(value),
                threshold,
            )
        )


def describe(step: SavedStep) -> str:
    details = [] if step.mode == "GLOBAL" else [f"{step.mode} step {step.mode_step}"]
    details += [] if step.worker == "worker_0" else [step.worker]
    return f"step {step.number}" + (f" ({', '.join(details)})" if details else "")


def matches(tensor: Tensor, patterns: Iterable[str]) -> bool:
    return any(re.search(pattern, tensor.name) for pattern in patterns)


def is_weight_gradient(tensor: Tensor) -> bool:
    """Whether it is a weight's gradient. A healthy bias or activation may have almost none."""
    return "gradients" in tensor.collections and not matches(
        tensor, [r"bias(_\w+|Grad)?$", r"_(in|out)put_\d+$"]
    )
