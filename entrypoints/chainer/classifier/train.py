"""Trains an image classifier with ChainerMN, plots its curves and writes a servable artifact."""

import os
import shutil
from pathlib import Path

import chainer
import chainermn
import numpy as np

from common import dataset, hyperparameters, job
from common.errors import exit_on_input_error
from common.loop import Cluster, Loop
from curves import plot_curves
from learner import ChainerLearner
from model import Classifier, save

SOURCE = Path(__file__).parent


def main() -> None:
    stop = job.StopRequest()
    settings = hyperparameters.Parser(epochs=4, learning_rate=0.003, units=256).parse_args()
    data = dataset.load(job.channels(), settings.classes, settings.image_size)

    np.random.seed(settings.seed)
    model = Classifier(data.shape, data.classes, settings.units, *data.pixel_statistics())

    gpus = int(os.environ.get("SM_NUM_GPUS", "0")) if chainer.backends.cuda.available else 0
    communicator = chainermn.create_communicator("pure_nccl" if gpus else "naive")
    if gpus:
        model.to_device(f"@cupy:{job.own_gpu(communicator.intra_rank, gpus)}")
        model.device.use()
    cluster = Cluster(communicator.rank, communicator.size, communicator.mpi_comm.allgather)

    loop = Loop(ChainerLearner(model, communicator), data, settings, cluster)
    loop.run(stop)
    if cluster.is_leader:
        write_artifact(model, job.model_dir())
        plot_curves(loop.history, job.output_dir())


def write_artifact(model: Classifier, model_dir: Path) -> None:
    """Store the model with the code that serves it, so that an endpoint needs no settings."""
    save(model, model_dir)
    code, unused = model_dir / "code", shutil.ignore_patterns("__pycache__", "pytorch")
    shutil.copytree(SOURCE / "common", code / "common", ignore=unused, dirs_exist_ok=True)
    shutil.copy(SOURCE / "inference.py", code)
    shutil.copy(SOURCE / "model.py", code)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
