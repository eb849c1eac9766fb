"""Trains an image classifier, on one process or many, and writes a servable artifact."""

import sys

import artifact
import cluster
from common import dataset, hyperparameters, job, metrics
from common.errors import InputError
from common.schedule import Schedule
from trainer import Trainer


def main() -> None:
    stop = job.StopRequest()
    settings = hyperparameters.Parser(epochs=2, learning_rate=0.01).parse_args()
    data = dataset.load(job.channels(), settings.classes, settings.image_size)

    with cluster.join() as peers:
        data.require_replicated(peers.gather)
        schedule = Schedule(settings, len(data.train), peers.size)
        trainer = Trainer(data, schedule, peers)
        fit(trainer, data, stop)
        if peers.is_leader:
            artifact.write(trainer.model, job.model_dir())
            job.log(f"Wrote the model to {job.model_dir()}")


def fit(trainer: Trainer, data: dataset.Dataset, stop: job.StopRequest) -> None:
    """Train from the last checkpoint until the last epoch ends or the job is stopped."""
    peers, schedule = trainer.cluster, trainer.schedule
    checkpoint = job.checkpoint_dir() / "checkpoint.pt"
    trainer.resume(checkpoint)
    if peers.is_leader:
        job.log(f"Training on {data}, with {peers.size} x {peers.device.type}")
        if trainer.step:
            job.log(f"Resuming after step {trainer.step} of {schedule.total_steps}")

    while trainer.step < schedule.total_steps:
        for rows in schedule.rest_of_epoch(trainer.step):
            # A vote, because a process that left alone would strand the others in mid-step.
            if any(peers.add_up(stop.received)):
                if peers.is_leader:
                    trainer.save(checkpoint)
                    job.log(f"Stopped after step {trainer.step} of {schedule.total_steps}")
                return
            trainer.learn(data.train[rows])
            if peers.is_leader and trainer.step % metrics.PROGRESS_INTERVAL == 0:
                job.log(metrics.progress_line(trainer.step, schedule.total_steps, trainer.tally))

        tallies = {"train": trainer.tally}
        trainer.tally = metrics.Tally()
        if peers.is_leader:
            trainer.save(checkpoint)
            tallies |= {name: trainer.evaluate(split) for name, split in data.held_out.items()}
            job.log(metrics.epoch_line(trainer.step // schedule.steps_per_epoch, tallies))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
