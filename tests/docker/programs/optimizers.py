"""Prints where a weight ends up under each optimizer, however its rate was given."""

import json

import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
optimizers = tf.keras.optimizers
SCHEDULE = optimizers.schedules.InverseTimeDecay(0.2, decay_steps=1, decay_rate=0.5)


class Tuned(optimizers.Adam):
    def __init__(self, **options):
        super().__init__(beta_1=0.5, **options)


class Homemade(optimizers.Optimizer):
    def __init__(self, learning_rate=0.01, name="homemade", **options):
        super().__init__(name, **options)
        self._learning_rate = self._build_learning_rate(learning_rate)

    def update_step(self, gradient, variable):
        variable.assign_sub(self.learning_rate * tf.sign(gradient))

    def get_config(self):
        return super().get_config() | {"learning_rate": float(self.learning_rate)}


def descend(optimizer, run=lambda step: step):
    weight = tf.Variable(3.0)
    step = run(lambda: optimizer.apply_gradients([(2 * weight, weight)]))
    for _ in range(3):
        step()
    return float(weight.numpy())


def kinds(module):
    return {
        name: kind
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, module.Optimizer) and name != "Optimizer"
    }


def compare(kind):
    decayed = kind(lr=0.2, decay=0.5)
    return {
        "type": type(decayed) is kind,
        "lr": descend(kind(lr=0.2)),
        "learning_rate": descend(kind(learning_rate=0.2)),
        "decay": descend(decayed),
        "schedule": descend(kind(learning_rate=SCHEDULE)),
        "rate that callbacks see": float(decayed.lr),
    }


def with_rate_set_later():
    optimizer = optimizers.SGD(lr=9, decay=0.5)
    optimizer.lr = 0.2
    return descend(optimizer)


def mirrored():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        optimizer, weight = optimizers.SGD(lr=0.2, decay=0.5), tf.Variable(3.0)
    # Each replica brings half of the gradient.
    step = tf.function(
        lambda: strategy.run(lambda: optimizer.apply_gradients([(1 * weight, weight)]))
    )
    for _ in range(3):
        step()
    return float(weight.numpy())


def refusal(kind=optimizers.SGD, **options):
    try:
        kind(**options)
    except ValueError as error:
        return str(error)
    return None


sgd = optimizers.SGD(lr=0.2, decay=0.5)
nadam = optimizers.legacy.Nadam(lr=0.2, schedule_decay=0.9)
results = {
    "keras": tf.keras.Model.__module__.partition(".")[0],
    "kinds": {
        name: compare(kind)
        for name, kind in (kinds(optimizers) | {"Tuned": Tuned, "Homemade": Homemade}).items()
    },
    "legacy rates": {
        name: float(kind(lr=0.25).lr) for name, kind in kinds(optimizers.legacy).items()
    },
    "legacy decay": {
        name: refusal(kind, decay=0.5)
        or [descend(kind(lr=0.2, decay=0.5)), descend(kind(learning_rate=SCHEDULE))]
        for name, kind in kinds(optimizers.legacy).items()
    },
    "nadam": {
        "restored": descend(type(nadam).from_config(nadam.get_config())),
        "original": descend(nadam),
        "usual": descend(optimizers.legacy.Nadam(lr=0.2, decay=0)),
    },
    "ways": {
        "legacy": descend(optimizers.legacy.SGD(lr=0.2, decay=0.5)),
        "traced": descend(optimizers.SGD(lr=0.2, decay=0.5), tf.function),
        "restored": descend(optimizers.deserialize(optimizers.serialize(sgd))),
        "loss scaling": descend(tf.keras.mixed_precision.LossScaleOptimizer(sgd)),
        "rate set later": with_rate_set_later(),
        "mirrored": mirrored(),
    },
    "plain config": list(optimizers.SGD().get_config()),
    "zero rate": descend(optimizers.SGD(lr=0)),
    "negative decay": refusal(decay=-1),
}
print(json.dumps(results))
