"""The TensorFlow interface, with callbacks for `fit`."""

from sagedock_collectives import callbacks as callbacks
from smdistributed.dataparallel.tensorflow import *  # noqa: F403
