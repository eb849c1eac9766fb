"""Trains an image classifier, on one process or many, and writes a servable artifact."""

import torch

from common import dataset, hyperparameters, job
from common.errors import exit_on_input_error
from common.loop import Loop
from common.pytorch.artifact import write_artifact
from common.pytorch.cluster import choose_device, join_cluster
from common.pytorch.learner import TorchLearner
from model import Classifier


def main() -> None:
    stop = job.StopRequest()
    settings = hyperparameters.Parser(epochs=2, learning_rate=0.01, units=128).parse_args()
    data = dataset.load(job.channels(), settings.classes, settings.image_size)

    torch.manual_seed(settings.seed)
    model = Classifier(data.shape, data.classes, settings.units, *data.pixel_statistics())

    device = choose_device()
    with join_cluster(device) as cluster:
        Loop(make_learner(model, device), data, settings, cluster).run(stop)
        if cluster.is_leader:
            write_artifact(model, job.model_dir())


def make_learner(model: Classifier, device: torch.device) -> TorchLearner:
    if not job.has_hook_config():
        return TorchLearner(model, device)
    from watched import WatchedLearner  # Imported late, so that other jobs do not load smdebug.

    return WatchedLearner(model, device)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
