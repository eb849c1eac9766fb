"""Makes Horovod's calls on every rank, and saves what each returned."""

import json
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import horovod.keras
import horovod.tensorflow as hvd
import horovod.tensorflow.keras as hvd_keras
import smdistributed.dataparallel.tensorflow.keras as sdp

QUESTIONS = ("cross_rank", "cross_size", "nccl_built", "mpi_threads_supported")


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def collectives(own):
    """`own` is [1, 10] on rank 0 and [2, 20] on rank 1."""
    sparse = hvd.allreduce(tf.IndexedSlices(own[:1], [rank], [3]))
    return {
        "average": hvd.allreduce(own),
        "sum": hvd.allreduce(own, op=hvd.Sum),
        "not average": hvd.allreduce(own, average=False),
        "min": hvd.allreduce(own, op=hvd.Min),
        "max": hvd.allreduce(own, op=hvd.Max),
        "scaled": hvd.allreduce(own, op=hvd.Sum, prescale_factor=2, postscale_factor=5),
        "scalar": sdp.oob_allreduce(own[0]),
        "indexed": sdp.allreduce(own, 0, 1, op=sdp.ReduceOp.SUM),
        "named": hvd_keras.allreduce(own, "name", False),
        "compressed": hvd.allreduce(own + 1e-4, compression=hvd.Compression.fp16),
        "compressed too": sdp.oob_allreduce(own + 1e-4, sdp.Compression.fp16),
        "integers": hvd.allreduce(tf.cast(own, tf.int32)),
        "half": hvd.allreduce(tf.cast(own * 3000, tf.float16)),
        "bfloat16": tf.cast(hvd.allreduce(tf.cast(own, tf.bfloat16)), tf.float32),
        "empty": hvd.allreduce(own[:0]),
        "sparse": tf.convert_to_tensor(sparse),
        "grouped": hvd.grouped_allreduce([own, 2 * own], op=hvd.Sum),
        "uneven gather": hvd.allgather(own[: rank + 1]),
        "broadcast": hvd.broadcast(own, 1),
        "broadcast scalar": hvd.broadcast(own[0], 1),
        "broadcast text": tf.strings.to_number(hvd.broadcast(tf.strings.as_string(own[0]), 1)),
    }


def gradients(own):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(own)
        results = {
            "allreduce": hvd.allreduce(own) * (rank + 1),
            "allgather": hvd.allgather(own) * [1, 2, 3, 4],
            "broadcast": hvd.broadcast(own, 1) * (rank + 1),
        }
    return {name: tape.gradient(result, own) for name, result in results.items()}


def tape_with_nested_sources():
    used, unused = tf.Variable(1.0), tf.Variable(1.0)
    wide, large = tf.Variable(1.0, dtype=tf.float64), tf.Variable(tf.zeros(2**24 + 1))
    with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
        loss = (used + 2 * tf.cast(wide, tf.float32) + 3 * tf.reduce_sum(large)) * (rank + 1)
    found = tape.gradient(loss, {"used": used, "unused": unused, "more": [wide, large]})
    found["more"][1] = np.unique(found["more"][1])
    return found


def tape_with(**options):
    """The gradients of a shared variable and a local one, which are 1.0001 and 2.0002 by rank."""
    shared, local = tf.Variable(1.0), tf.Variable(1.0)
    with hvd.DistributedGradientTape(tf.GradientTape(), **options) as tape:
        loss = (shared + local) * (rank + 1) * 1.0001
    tape.register_local_source(local)
    return tape.gradient(loss, [shared, local])


def optimizer_with(optimizer, variable=tf.Variable, **options):
    """Minus the same gradients, as a step of a rate of 1 applies them."""
    shared, local = variable(0.0), variable(0.0)
    optimizer = hvd.DistributedOptimizer(optimizer, **options)
    optimizer.register_local_var(local)
    gradient = tf.constant((rank + 1) * 1.0001)
    optimizer.apply_gradients([(gradient, shared), (gradient, local)])
    return [-shared.numpy(), -local.numpy()]


def with_a_local_bias():
    bias = tf.keras.initializers.Constant(rank)
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, bias_initializer=bias, input_dim=1)])
    callback = hvd_keras.callbacks.BroadcastGlobalVariablesCallback(0, "", model.weights[1:])
    callback.set_model(model)
    callback.on_train_begin()
    return model.get_weights()


def with_halved_rate(optimizer, corrects=True):
    """Where two steps down a slope of 1 end, when the second has half of the rate."""
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, None, False, "zeros")])
    model.compile(optimizer, lambda _, output: output)
    halving = hvd_keras.callbacks.LearningRateScheduleCallback(
        multiplier=0.5, start_epoch=1, momentum_correction=corrects
    )
    model.fit(np.ones((1, 1)), np.ones((1, 1)), epochs=2, verbose=0, callbacks=[halving])
    return model.get_weights()[0][0, 0]


def arguments():
    new, legacy = tf.keras.optimizers, tf.keras.optimizers.legacy
    half = {"compression": hvd.Compression.fp16}
    unscaled = {"scale_local_gradients": False}
    return {
        "scaled": [tape_with(), optimizer_with(new.SGD(1.0)), optimizer_with(legacy.SGD(1.0))],
        "unscaled": [
            tape_with(**unscaled),
            optimizer_with(new.SGD(1.0), **unscaled),
            optimizer_with(
                keras.optimizers.SGD(1.0), getattr(keras, "Variable", tf.Variable), **unscaled
            ),
        ],
        "compressed": [tape_with(**half), optimizer_with(new.SGD(1.0), **half)],
        "divided to nothing": [tape_with(gradient_predivide_factor=1e9, **half)],
        "local bias": with_a_local_bias(),
        "velocity": {
            "uncorrected": with_halved_rate(new.SGD(1.0, momentum=0.8), corrects=False),
            "SGD": [with_halved_rate(each.SGD(1.0, momentum=0.8)) for each in (new, legacy)],
            "RMSprop": [with_halved_rate(each.RMSprop(1.0, 0.9, 0.8)) for each in (new, legacy)],
        },
    }


def fit(optimizer, *callbacks, epochs):
    """Two steps an epoch. Returns the model, each step's rate and momentum, and the history."""
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile(hvd_keras.DistributedOptimizer(optimizer), "mse")
    steps = []
    watch = tf.keras.callbacks.LambdaCallback(
        on_batch_begin=lambda batch, logs: steps.append(
            [float(optimizer.lr), float(getattr(optimizer, "momentum", 0))]
        )
    )
    x, y = np.ones((4, 1)), np.full((4, 1), 10.0 * rank)
    history = model.fit(x, y, 2, epochs, verbose=0, callbacks=[*callbacks, watch]).history
    return model, steps, history


def keras_callbacks():
    callbacks, own_losses = horovod.keras.callbacks, []
    model, steps, history = fit(
        tf.keras.optimizers.Adam(0.8),
        sdp.callbacks.BroadcastGlobalVariablesCallback(0),
        tf.keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: own_losses.append(logs["loss"])
        ),
        callbacks.MetricAverageCallback(),
        callbacks.LearningRateWarmupCallback(initial_lr=0.8, warmup_epochs=2),
        callbacks.LearningRateScheduleCallback(initial_lr=0.8, multiplier=0.1, start_epoch=3),
        epochs=4,
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")
        loaded = hvd_keras.load_model(f"{folder}/model.keras")
    loaded.train_on_batch(np.ones((2, 1)), np.full((2, 1), 100.0 * rank - 20))
    _, corrected, _ = fit(
        tf.keras.optimizers.legacy.SGD(0.1, momentum=0.8),
        callbacks.LearningRateScheduleCallback(multiplier=lambda epoch: 0.5),
        epochs=1,
    )
    return {
        "rates": [rate for rate, _ in steps],
        "own losses": own_losses,
        "losses": history["loss"],
        "weights": model.get_weights(),
        "loaded steps": loaded.optimizer.iterations,
        "loaded weights": loaded.get_weights(),
        "corrected": corrected,
    }


def in_graph_mode():
    with tf.Graph().as_default():
        hvd.allreduce(tf.ones(1))


results = {"before init": error_of(hvd.rank)}
tf.ones(1)  # starts TensorFlow, after which its own collectives cannot be set up
hvd.init()
rank = hvd.rank()
own = tf.constant([1.0, 10.0]) * (rank + 1)
results |= {
    "built": {name: getattr(hvd_keras, name)() for name in QUESTIONS},
    "place": [rank, hvd.size(), hvd.local_rank(), hvd.local_size()],
    "eager": collectives(own),
    "traced": tf.function(collectives, input_signature=[tf.TensorSpec([None])])(own),
    "eager gradients": gradients(own),
    "traced gradients": tf.function(gradients)(own),
    "objects": [hvd.broadcast_object({"from": rank}, 1), hvd.allgather_object(f"rank {rank}")],
    "tape": tape_with_nested_sources(),
    "keras": keras_callbacks(),
    "arguments": arguments(),
    "unlike names": error_of(lambda: hvd.allreduce(own, name=("loss", "accuracy")[rank])),
    "unlike indexes": error_of(lambda: sdp.allreduce(own, rank, 2)),
    "average and op": error_of(lambda: hvd.allreduce(own, average=True, op=hvd.Sum)),
    "divided sum": error_of(lambda: tape_with(op=hvd.Sum, gradient_predivide_factor=2)),
    "unlike sizes": error_of(lambda: hvd.allreduce(tf.ones(rank + 1))),
    "unlike calls": error_of(lambda: hvd.broadcast(own, 0) if rank else hvd.allreduce(own)),
    "no such root": error_of(lambda: hvd.broadcast(own, 2)),
    "graph mode": error_of(in_graph_mode),
    "old optimizer": error_of(lambda: hvd.DistributedOptimizer(tf.compat.v1.train.AdamOptimizer())),
    "accumulation": error_of(
        lambda: hvd.DistributedOptimizer(tf.keras.optimizers.SGD(), backward_passes_per_step=2)
    ),
}
if rank == 0:
    results["a step too many"] = error_of(lambda: hvd.allreduce(own))
text = json.dumps(results, default=lambda value: np.asarray(value).tolist())
Path(os.environ["SM_OUTPUT_DATA_DIR"], f"{rank}.json").write_text(text)
