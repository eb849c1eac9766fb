"""Horovod's common TensorFlow and Keras calls. Horovod itself no longer builds."""

# The release whose interface this follows.
__version__ = "0.28.1"
