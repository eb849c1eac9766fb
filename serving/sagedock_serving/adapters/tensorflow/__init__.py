"""TensorFlow: TensorFlow Serving's REST API, AWS's scripts for it, and the model_fn family.

Only `adapter`, `sessions` and `warmup` import TensorFlow, so the rest can be tested without it.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "ADAPTER":
        raise AttributeError(name)
    from sagedock_serving.adapters.tensorflow.adapter import TensorFlow

    return TensorFlow()
