"""Trains one model in each way, with other data on each rank, and saves the weights."""

import os

import numpy as np
import tensorflow as tf

import horovod.tensorflow.keras as hvd
import smdistributed.dataparallel.tensorflow as sdp
from sagedock_collectives import session

sdp.init()
# Scripts choose their devices after init(), which TensorFlow refuses once it has started.
tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[sdp.local_rank() :][:1], "GPU")
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
assert len(tf.config.list_logical_devices("CPU")) == 2
keras = tf.keras
KERAS_2 = os.environ.get("TF_USE_LEGACY_KERAS") != "0"
STEPS, BATCH = 4, 8

random = np.random.default_rng(0)
tokens = random.integers(0, 20, (STEPS, sdp.size(), BATCH, 3))
targets = random.normal(size=(STEPS, sdp.size(), BATCH, 1)).astype("float32")
OWN = tokens[:, sdp.rank()], targets[:, sdp.rank()]
COMBINED = tokens.reshape(STEPS, -1, 3), targets.reshape(STEPS, -1, 1)


def make_model(seed):
    """The embedding's gradient is sparse, and the others are dense."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int64"),
            layers.Embedding(20, 4),
            layers.Flatten(),
            layers.Dense(5, "tanh"),
            layers.Dense(1),
        ]
    )
    start = np.random.default_rng(seed)
    model.set_weights([start.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    return model


def with_tape(data, distributed, compile_step=tf.function, **options):
    model, optimizer = make_model(sdp.rank() * distributed), keras.optimizers.SGD(0.1, 0.9)
    optimizer.build(model.trainable_variables)
    if distributed:
        sdp.broadcast_variables(model.variables, root_rank=0)

    @compile_step
    def step(x, y, reason_to_retrace):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        if distributed:
            tape = sdp.DistributedGradientTape(tape, **options)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return (sdp.oob_allreduce(loss), sdp.oob_allreduce(2 * loss)) if distributed else None

    for number, (x, y) in enumerate(zip(*data, strict=True)):
        losses = step(x, y, number == 2 and sdp.rank() == 1)
        if distributed:
            np.testing.assert_allclose(2 * losses[0], losses[1], rtol=1e-6)
    return model


def with_fit(data, distributed, optimizer):
    model = make_model(sdp.rank() * distributed)
    model.compile(hvd.DistributedOptimizer(optimizer) if distributed else optimizer, "mse")
    x, y = (array.reshape(-1, array.shape[-1]) for array in data)
    callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)] if distributed else []
    model.fit(x, y, batch_size=len(x) // STEPS, shuffle=False, verbose=0, callbacks=callbacks)
    return model


def loss_scaling():
    return keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.1))


WAYS = {
    "tape": with_tape,
    "eager tape": lambda *how: with_tape(*how, compile_step=lambda f: f, sparse_as_dense=True),
    "fit": lambda *how: with_fit(*how, keras.optimizers.SGD(0.1, momentum=0.9)),
    # Clipping is not linear, so it tells whether the average came first.
    "fit with clipping": lambda *how: with_fit(*how, keras.optimizers.SGD(0.5, clipvalue=0.2)),
    "fit with loss scaling": lambda *how: with_fit(*how, loss_scaling()),
}
if KERAS_2:
    WAYS["fit with a legacy optimizer"] = lambda *how: with_fit(
        *how, keras.optimizers.legacy.SGD(0.1, momentum=0.9)
    )

weights = {}
for way, train in WAYS.items():
    runs = {"averaged": (OWN, True), "control": (OWN, False)}
    if sdp.rank() == 0:
        runs["combined"] = (COMBINED, False)
    for run, how in runs.items():
        weights[f"{way}/{run}"] = np.concatenate([w.ravel() for w in train(*how).get_weights()])
np.savez(f"{os.environ['SM_OUTPUT_DATA_DIR']}/weights-{sdp.rank()}.npz", **weights)
engine = "tensorflow" if session.current().native_sum else "mpi"
device = tf.Variable(0.0).device.rpartition("device:")[2]
print(f"Trained with {keras.Model.__module__.partition('.')[0]} over {engine} on {device}")
