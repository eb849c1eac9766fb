"""Horovod's Keras callbacks."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from sagedock_collectives import session
from sagedock_collectives.operations import allgather_object, broadcast_variables
from sagedock_contract.errors import UserError

__all__ = [
    "BroadcastGlobalVariablesCallback",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "MetricAverageCallback",
]

Logs = dict[str, Any] | None


class BroadcastGlobalVariablesCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Gives every rank the root's model and optimizer, apart from the model's local variables."""

    def __init__(
        self, root_rank: int, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self._root_rank = root_rank
        self._local = list(local_variables or ())
        self._done = False

    def register_local_var(self, var: Any) -> None:
        self._local.append(var)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._done = False
        if all(allgather_object(self.model.built)):
            broadcast_variables(self._shared_weights(), self._root_rank)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        # The optimizer's variables, and those of some models, exist only after a step.
        if not self._done:
            state = self.model.optimizer.variables
            state = state() if callable(state) else state
            broadcast_variables([*self._shared_weights(), *state], self._root_rank)
            self._done = True

    def _shared_weights(self) -> list[Any]:
        local = set(map(id, self._local))
        return [weight for weight in self.model.weights if id(weight) not in local]


class MetricAverageCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Replaces each epoch's metrics by their means, for the callbacks listed after this one."""

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = {} if logs is None else logs
        ranks = allgather_object({name: np.asarray(value) for name, value in logs.items()})
        for name in sorted(set().union(*ranks)):
            values = np.array([metrics[name] for metrics in ranks if name in metrics])
            if np.issubdtype(values.dtype, np.number):
                mean = values.mean(axis=0)
                logs[name] = mean if mean.ndim else float(mean)


class LearningRateScheduleCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Sets the rate to `initial_lr * multiplier(epoch)` from `start_epoch` until `end_epoch`."""

    def __init__(
        self,
        initial_lr: float | None = None,
        multiplier: float | Callable[[float], float] = 1.0,
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        self._initial_rate = initial_lr
        self._multiplier = multiplier
        self._start_epoch = start_epoch
        self._end_epoch = end_epoch
        self._staircase = staircase or not callable(multiplier)
        self._corrects_momentum = momentum_correction
        self._steps = steps_per_epoch or 0
        self._epoch = 0
        self._usual_momentum: float | None = None

    @property
    def _optimizer(self) -> Any:
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    @property
    def _rate(self) -> float:
        return float(self.model.optimizer.learning_rate.numpy())

    def on_train_begin(self, logs: Logs = None) -> None:
        if self._initial_rate is None:
            self._initial_rate = self._rate
        self._steps = self._steps or self.params.get("steps") or 0
        if not self._staircase and not self._steps:
            raise UserError(
                f"{type(self).__name__} cannot tell how long an epoch is. Give it steps_per_epoch."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        ended = self._end_epoch is not None and self._epoch >= self._end_epoch
        if self._epoch < self._start_epoch or ended:
            return
        if not self._staircase:
            self._set_rate(self._epoch + batch / self._steps)
        elif batch == 0:
            self._set_rate(self._epoch)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._usual_momentum is not None:
            self._optimizer.momentum.assign(self._usual_momentum)
            self._usual_momentum = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["lr"] = self._rate

    def _set_rate(self, epoch: float) -> None:
        assert self._initial_rate is not None
        factor = self._multiplier(epoch) if callable(self._multiplier) else self._multiplier
        old, new = self._rate, self._initial_rate * factor
        self.model.optimizer.learning_rate.assign(new)
        if self._corrects_momentum and old:
            self._correct_momentum(new / old)

    def _correct_momentum(self, ratio: float) -> None:
        optimizer = self._optimizer
        momentum = getattr(optimizer, "momentum", None)
        if isinstance(momentum, tf.Variable):
            self._usual_momentum = float(momentum.numpy())
            momentum.assign(self._usual_momentum * ratio)
        elif momentum and int(optimizer.iterations.numpy()):
            # Newer optimizers trace their momentum as a constant, so scale what it multiplies.
            # RMSprop has only a private name for that.
            velocities = getattr(optimizer, "momentums", getattr(optimizer, "_momentums", None))
            if velocities is None:
                raise UserError(
                    f"The momentum of {type(optimizer).__name__} cannot be corrected. "
                    "Pass momentum_correction=False."
                )
            for velocity in velocities:
                velocity.assign(velocity * ratio)


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate evenly from `initial_lr / size()` to `initial_lr`."""

    def __init__(
        self,
        initial_lr: float | None = None,
        warmup_epochs: int = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            done = (epoch + 1 / self._steps) / warmup_epochs
            return done + (1 - done) / session.size()

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self._verbose = verbose

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self._verbose and epoch + 1 == self._end_epoch and session.rank() == 0:
            print(f"Epoch {epoch + 1}: the learning rate has warmed up to {self._rate:g}.")
