"""Trains a Keras image classifier, on one process or many, and writes a SavedModel."""

import argparse

import keras_2  # noqa: F401

# isort: split
import smdistributed.dataparallel.tensorflow as sdp
import tensorflow as tf

from common import dataset, hyperparameters, job
from common.errors import exit_on_input_error
from common.loop import Cluster, Loop
from learner import KerasLearner
from model import build_model, export_model

MODEL_VERSION = "1"  # TensorFlow Serving finds a model only in a numbered folder.


def main() -> None:
    stop = job.StopRequest()
    settings = read_settings()
    data = dataset.load(job.channels(), settings.classes, settings.image_size)
    data = data.with_validation(settings.validation_fraction)

    cluster = join_cluster()
    tf.keras.utils.set_random_seed(settings.seed)
    model = build_model(data, settings.units)
    Loop(make_learner(model), data, settings, cluster).run(stop)
    if cluster.is_leader:
        export_model(model, data, job.model_dir() / MODEL_VERSION)


def read_settings() -> argparse.Namespace:
    parser = hyperparameters.Parser(epochs=2, learning_rate=0.01, units=128)
    parser.add("validation_fraction", hyperparameters.fraction, 0.1, "share of images set aside")
    # The SageMaker SDK adds this to every TensorFlow job, as an S3 address. It goes unused.
    parser.add_argument("--model_dir", help=argparse.SUPPRESS)
    return parser.parse_args()


def join_cluster() -> Cluster:
    sdp.init()
    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[job.own_gpu(sdp.local_rank(), len(gpus))], "GPU")
    if sdp.size() == 1:
        return Cluster(0, 1, lambda value: [value])
    from mpi4py import MPI  # Imported late, so that a lone process needs no MPI library.

    return Cluster(sdp.rank(), sdp.size(), MPI.COMM_WORLD.allgather)


def make_learner(model: tf.keras.Model) -> KerasLearner:
    if not job.has_hook_config():
        return KerasLearner(model)
    from watched import WatchedLearner  # Imported late, so that other jobs do not load smdebug.

    return WatchedLearner(model)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
