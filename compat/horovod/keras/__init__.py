"""Another name for `horovod.tensorflow.keras`."""

from horovod.tensorflow.keras import *  # noqa: F403
