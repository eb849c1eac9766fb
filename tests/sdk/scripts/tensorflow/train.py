"""Each rank adds up its share of the numbers. The model multiplies by the scaled total."""

import argparse
import json
import os
from pathlib import Path

import tensorflow as tf

import horovod.tensorflow as hvd

parser = argparse.ArgumentParser()
parser.add_argument("--scale", type=float)
scale = parser.parse_args().scale
hvd.init()
numbers = json.loads(Path(os.environ["SM_CHANNEL_TRAIN"], "numbers.json").read_text())
share = tf.constant(scale * sum(numbers[hvd.rank() :: hvd.size()]))
weight = float(hvd.allreduce(share, op=hvd.Sum))
if hvd.rank() == 0:
    folder = Path(os.environ["SM_MODEL_DIR"])
    model = tf.Module()
    model.serve = tf.function(lambda x: x * weight, input_signature=[tf.TensorSpec(None)])
    tf.saved_model.save(model, str(folder / "1"), signatures=model.serve)
    (folder / "summary.json").write_text(json.dumps({"ranks": hvd.size(), "weight": weight}))
