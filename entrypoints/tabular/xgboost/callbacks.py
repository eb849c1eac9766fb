"""What happens after each round: its line in the log, a checkpoint, and perhaps a stop."""

from pathlib import Path
from typing import Any

import numpy as np
from sagemaker_xgboost_container.checkpointing import SaveCheckpoint
from xgboost import collective

from common.job import StopRequest


class Progress(SaveCheckpoint):
    """It calls `early_stopping` itself, since XGBoost 1.7 orders callbacks anew on each host."""

    def __init__(self, checkpoints: Path, stop: StopRequest, early_stopping: Any) -> None:
        super().__init__(checkpoints)
        self._stop, self._early_stopping = stop, early_stopping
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
        super().after_iteration(model, epoch, evals_log)
        early = self._early_stopping
        return bool(early and early.after_iteration(model, epoch, evals_log)) or self.was_stopped

    def after_training(self, model: Any) -> Any:
        super().after_training(model)
        return self._early_stopping.after_training(model) if self._early_stopping else model
