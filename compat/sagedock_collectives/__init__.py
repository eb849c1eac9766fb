"""The engine behind `smdistributed` and `horovod` for TensorFlow. Scripts import those instead."""
