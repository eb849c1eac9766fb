"""Trains an image classifier, prunes its weakest filters, and writes a servable artifact."""

import os

# Read on import. At its usual level, smdebug lists every parameter in every round.
os.environ.setdefault("SMDEBUG_LOG_LEVEL", "warning")

import torch

from common import dataset, job
from common.errors import exit_on_input_error
from common.pytorch.artifact import write_artifact
from common.pytorch.cluster import choose_device, join_cluster
from model import Classifier, unpruned_widths
from report import write_report
from rounds import Pruning
from settings import read_settings

VALIDATION_FRACTION = 0.1


def main() -> None:
    stop = job.StopRequest()
    settings = read_settings()
    data = dataset.load(job.channels(), settings.classes, settings.image_size)
    data = data.with_validation(VALIDATION_FRACTION)

    torch.manual_seed(settings.seed)
    residual = settings.network == "residual"
    widths = unpruned_widths(data.shape, settings.filters)
    model = Classifier(
        data.shape, data.classes, residual, widths, settings.units, *data.pixel_statistics()
    )

    device = choose_device()
    with join_cluster(device) as cluster:
        pruning = Pruning(data, settings, device, cluster)
        kept = pruning.run(model, stop)
        if cluster.is_leader:
            write_artifact(kept.model, job.model_dir())
            write_report(pruning.rounds, kept, pruning.floor, job.output_dir())
            # Last, so that the final value of each metric is the artifact's.
            print(f"Kept {kept}", flush=True)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
