"""Give Keras 2 the changes in docker/patches/tf-keras, which explains them.

It is a script because Keras 3 has the same name, and is left as it is. This can go with the last
row that has Keras 2 under that name.
"""

from pathlib import Path

CHANGES = {
    "legacy/ftrl.py": {
        '"learning_rate", learning_rate)': '"learning_rate", kwargs.get("lr", learning_rate))'
    },
    "legacy/nadam.py": {
        "        # Backwards compatibility with": """\
        if kwargs.get("decay"):
            raise ValueError(
                "legacy.Nadam cannot decay its learning rate. Use "
                "tf.keras.optimizers.Nadam, which can, or leave `decay` out. "
                "The momentum's schedule is set by `schedule_decay`."
            )
        # Backwards compatibility with""",
        "    def get_config(self):": """\
    @classmethod
    def from_config(cls, config, custom_objects=None):
        config = dict(config)
        if "decay" in config:
            config.setdefault("schedule_decay", config.pop("decay"))
        return super().from_config(config, custom_objects)

    def get_config(self):""",
    },
    "optimizer.py": {
        'non-distribute use case."""\n': """non-distribute use case.\"""

    _given_lr = None
    _given_decay = None
    _applying_gradients = False
""",
        """\
        lr = kwargs.pop("lr", None)
        if lr:
            logging.warning(
                "`lr` is deprecated in Keras optimizer, please use "
                "`learning_rate` or use the legacy optimizer, e.g.,"
                f"tf.keras.optimizers.legacy.{self.__class__.__name__}."
            )
        legacy_kwargs = {
            "decay",
""": """\
        self._given_lr = self._no_dependency(kwargs.pop("lr", None))
        self._given_decay = float(kwargs.pop("decay", None) or 0)
        if self._given_decay < 0:
            raise ValueError(f"Expected decay >= 0, received: {self._given_decay}")
        legacy_kwargs = {
""",
        "            return self._current_learning_rate\n": """\
            lr = self._current_learning_rate
        if self._given_decay and self._applying_gradients:
            return lr / (1 + self._given_decay * tf.cast(self.iterations, lr.dtype))
""",
        """\
            self._apply_weight_decay(trainable_variables)
            grads_and_vars = list(zip(grads, trainable_variables))
            iteration = self._internal_apply_gradients(grads_and_vars)
""": """\
            self._applying_gradients = True
            try:
                self._apply_weight_decay(trainable_variables)
                grads_and_vars = list(zip(grads, trainable_variables))
                iteration = self._internal_apply_gradients(grads_and_vars)
            finally:
                self._applying_gradients = False
""",
        '"is_legacy_optimizer": False,\n        }\n': """"is_legacy_optimizer": False,
        }
        if self._given_decay:
            config["decay"] = self._given_decay
""",
        "        if not self._mesh:\n            return super()._build_learning_rate(": """\
        if self._given_lr is not None:
            learning_rate, self._given_lr = self._given_lr, None
        if not self._mesh:
            return super()._build_learning_rate(""",
    },
}

if any(Path().glob("keras-2.*.dist-info")):
    for name, changes in CHANGES.items():
        path = Path("keras/src/optimizers", name)
        text = path.read_text()
        for old, new in changes.items():
            if text.count(old) != 1:
                raise SystemExit(f"{path} has changed. Update {__file__}.")
            text = text.replace(old, new)
        path.write_text(text)
