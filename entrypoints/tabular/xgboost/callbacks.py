"""What happens after each round: its line in the log, a checkpoint, and perhaps a stop."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from sagedock_contract.files import published
from xgboost import collective

from common.job import StopRequest

_CHECKPOINT = "xgboost-checkpoint"
# Writing the whole model after every round would take time that grows with their square.
_CHECKPOINT_SECONDS = 5
_CHECKPOINTS_KEPT = 5


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    found = (path for path in folder.glob(f"{_CHECKPOINT}.*") if path.suffix[1:].isdecimal())
    return sorted(found, key=lambda path: int(path.suffix[1:]))


class Progress(xgboost.callback.TrainingCallback):
    """It calls `early_stopping` itself, since XGBoost 1.7 orders callbacks anew on each host."""

    def __init__(self, checkpoints: Path, stop: StopRequest, early_stopping: Any) -> None:
        super().__init__()
        self._checkpoints, self._stop, self._early_stopping = checkpoints, stop, early_stopping
        self._saved = time.monotonic()
        self.was_stopped = False

    def before_training(self, model: Any) -> Any:
        return self._early_stopping.before_training(model) if self._early_stopping else model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        # The hosts must stop in the same round, or the rest would wait for ever.
        asked = collective.allreduce(np.array([self._stop.received], np.int32), collective.Op.MAX)
        self.was_stopped = bool(asked[0])
        if collective.get_rank() == 0:
            values = (
                f"{channel}-{name}:{history[-1]:.5f}"
                for channel, metrics in evals_log.items()
                for name, history in metrics.items()
            )
            print(f"[{model.num_boosted_rounds() - 1}]", *values, sep="\t")
            if time.monotonic() > self._saved + _CHECKPOINT_SECONDS:
                self._save(model)
        early = self._early_stopping
        return bool(early and early.after_iteration(model, epoch, evals_log)) or self.was_stopped

    def after_training(self, model: Any) -> Any:
        if collective.get_rank() == 0 and model.num_boosted_rounds():
            self._save(model)
        return self._early_stopping.after_training(model) if self._early_stopping else model

    def _save(self, model: Any) -> None:
        with published(
            self._checkpoints / f"{_CHECKPOINT}.{model.num_boosted_rounds() - 1}"
        ) as file:
            file.write(model.save_raw("ubj"))
        for old in checkpoints_in(self._checkpoints)[:-_CHECKPOINTS_KEPT]:
            old.unlink(missing_ok=True)
        self._saved = time.monotonic()
