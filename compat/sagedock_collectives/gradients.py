"""Tapes and optimizers whose gradients are those of all the ranks together."""

from collections.abc import Iterable
from typing import Any, Self

import tensorflow as tf

from sagedock_collectives.reduction import Compression, ReduceOp, reduce_dense, reduce_sparse
from sagedock_contract.errors import UserError


class DistributedGradientTape:
    """Devices, compression and grouping tune Horovod's transport, and change nothing here.

    Nor does `scale_local_gradients`, as no variable can be registered as local.
    """

    def __init__(
        self,
        gradtape: tf.GradientTape,
        device_dense: str = "",
        device_sparse: str = "",
        compression: Compression = Compression.none,
        sparse_as_dense: bool = False,
        op: ReduceOp = ReduceOp.AVERAGE,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: Any = None,
        *,
        scale_local_gradients: bool = True,
    ) -> None:
        self._wrapped = gradtape
        self._sparse_as_dense = sparse_as_dense
        self._op = op

    def __enter__(self) -> Self:
        self._wrapped.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._wrapped.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def gradient(self, *arguments: Any, **options: Any) -> Any:
        own = self._wrapped.gradient(*arguments, **options)
        shared = _reduce(tf.nest.flatten(own), self._op, self._sparse_as_dense)
        return tf.nest.pack_sequence_as(own, shared)


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    *,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compression = Compression.none,
    sparse_as_dense: bool = False,
    op: ReduceOp = ReduceOp.AVERAGE,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """Change the optimizer in place. It keeps its class, so a saved model loads without us."""
    if backward_passes_per_step != 1:
        raise UserError(
            f"backward_passes_per_step={backward_passes_per_step} is not supported. "
            "Raise the batch size, or add gradients up before applying them."
        )

    def aggregate(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        pairs = list(pairs)
        shared = _reduce([gradient for gradient, _ in pairs], op, sparse_as_dense)
        return list(zip(shared, [variable for _, variable in pairs], strict=True))

    def apply(grads: Iterable[Any], trainable_variables: Any = None) -> Any:
        shared = _reduce(grads, op, sparse_as_dense)
        return type(optimizer).apply(optimizer, shared, trainable_variables)

    # Keras 2 calls these hooks before it clips, and before loss scaling decides to skip a step.
    # They are replaced on the instance until Keras lets a caller register one.
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if hasattr(inner, "aggregate_gradients"):
        inner.aggregate_gradients = aggregate
    elif hasattr(inner, "gradient_aggregator"):
        inner.gradient_aggregator = aggregate
    elif hasattr(optimizer, "stateless_apply"):  # Keras 3
        optimizer.apply = apply
    else:
        raise UserError(
            f"DistributedOptimizer takes a Keras optimizer, not {type(optimizer).__name__}. "
            "Use one from tf.keras.optimizers, or DistributedGradientTape."
        )
    return optimizer


def _reduce(gradients: Iterable[Any], op: ReduceOp, sparse_as_dense: bool) -> list[Any]:
    results = list(gradients)
    dense = {}
    for index, gradient in enumerate(results):
        if isinstance(gradient, tf.IndexedSlices) and not sparse_as_dense:
            results[index] = reduce_sparse(gradient, op)
        elif gradient is not None:
            dense[index] = tf.convert_to_tensor(gradient)
    for index, gradient in zip(dense, reduce_dense(list(dense.values()), op), strict=True):
        results[index] = gradient
    return results
