"""Checkpoints as AWS's XGBoost image names them, for scripts and for algorithm mode."""

import time
from pathlib import Path
from typing import Any

import xgboost
from xgboost import collective

from sagedock_contract.files import published

CHECKPOINT_FILENAME = "xgboost-checkpoint"
# Writing the whole model after every round would take time that grows with their square.
_SECONDS_BETWEEN = 5
_DEFAULT_ROUNDS = 10


def load_checkpoint(checkpoint_dir: str | Path | None, max_try: int = 5) -> tuple[str | None, int]:
    """The latest checkpoint's path, and the rounds that it holds."""
    found = _checkpoints_in(Path(checkpoint_dir)) if checkpoint_dir else []
    return (str(found[-1]), _round_of(found[-1]) + 1) if found else (None, 0)


class SaveCheckpoint(xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """The model knows its rounds, so AWS's further arguments for counting them are not needed."""

    def __init__(
        self,
        checkpoint_dir: str | Path,
        start_iteration: int = 0,
        max_to_keep: int = 5,
        *_: object,
        **__: object,
    ) -> None:
        super().__init__()
        self._folder, self._kept = Path(checkpoint_dir), max_to_keep
        self._saved = time.monotonic()

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if time.monotonic() > self._saved + _SECONDS_BETWEEN:
            self._save(model)
        return False

    def after_training(self, model: Any) -> Any:
        self._save(model)
        return model

    def _save(self, model: Any) -> None:
        if collective.get_rank() == 0 and (rounds := model.num_boosted_rounds()):
            self._folder.mkdir(parents=True, exist_ok=True)
            with published(self._folder / f"{CHECKPOINT_FILENAME}.{rounds - 1}") as file:
                file.write(model.save_raw("ubj"))
            for old in _checkpoints_in(self._folder)[: -self._kept]:
                old.unlink(missing_ok=True)
        self._saved = time.monotonic()


save_checkpoint = SaveCheckpointCallBack = SaveCheckpoint


def train(train_args: dict[str, Any], checkpoint_dir: str | Path) -> Any:
    """`xgboost.train`, which resumes from the latest checkpoint and writes more."""
    latest, done = load_checkpoint(checkpoint_dir)
    resumed = {
        "xgb_model": latest or train_args.get("xgb_model"),
        "num_boost_round": max(train_args.get("num_boost_round", _DEFAULT_ROUNDS) - done, 0),
        "callbacks": [*(train_args.get("callbacks") or ()), SaveCheckpoint(checkpoint_dir)],
    }
    return xgboost.train(**train_args | resumed)


def _checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    found = folder.glob(f"{CHECKPOINT_FILENAME}.*")
    return sorted((path for path in found if path.suffix[1:].isdecimal()), key=_round_of)


def _round_of(path: Path) -> int:
    return int(path.suffix[1:])
