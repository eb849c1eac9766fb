"""The training loop: epochs, metrics, checkpoints and stopping, on one process or many."""

import io
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import checkpoints, job, metrics
from .dataset import Dataset, Split
from .errors import InputError
from .schedule import Schedule


@dataclass(frozen=True)
class Cluster:
    """The processes that train together. Started alone, a process is a cluster of one."""

    rank: int
    size: int
    gather: Callable[[Any], list[Any]]  # Gives every process the values of all, by rank.

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def log(self, line: str) -> None:
        """Print the line once, on the leader."""
        if self.is_leader:
            print(line, flush=True)


class Learner(Protocol):
    """What a framework supplies. Scores are logits: a row per image, a column per class."""

    checkpoint_name: str
    device_name: str

    def learn(self, share: Split, weight: float, learning_rate: float) -> NDArray[np.float32]:
        """Take a step on `weight` times the summed loss, averaged over processes. Return scores."""

    def score(self, split: Split) -> NDArray[np.float32]: ...

    def write_checkpoint(self, stream: IO[bytes], progress: dict[str, Any]) -> None: ...

    def read_checkpoint(self, stream: IO[bytes]) -> dict[str, Any]:
        """Return the items of `progress`, together with whatever `restore` needs."""

    def restore(self, checkpoint: dict[str, Any]) -> None: ...


class Loop:
    def __init__(
        self, learner: Learner, data: Dataset, settings: Namespace, cluster: Cluster
    ) -> None:
        self.learner = learner
        self.data = data
        self.cluster = cluster
        self.schedule = Schedule(settings, len(data.train), cluster.size)
        self.identity = checkpoints.describe_run(data, self.schedule, settings)
        self.checkpoint: Path = job.checkpoint_dir() / learner.checkpoint_name
        self.step = 0
        self.tally = metrics.Tally()
        self.history: list[dict[str, float]] = []  # Each epoch's metrics, on the leader.

    def run(self, stop: job.StopRequest) -> None:
        """Train from the last checkpoint until the last epoch ends or the job is stopped."""
        self._check_cluster()
        self._resume()
        stopping = False
        while self.step < self.schedule.total_steps and not stopping:
            self._learn(self.data.train[self.schedule.batch(self.step)])
            if self.step % self.schedule.steps_per_epoch == 0:
                self._end_epoch()
            # A vote, because a process that left alone would strand the others in mid-step.
            stopping = any(self.cluster.gather(stop.received))
        if stopping:
            self._save()
            self.cluster.log(f"Stopped after step {self.step} of {self.schedule.total_steps}")

    def _learn(self, batch: Split) -> None:
        share = batch[self.cluster.rank :: self.cluster.size]
        # With this weight, the average over processes is a mean over the whole batch.
        weight = self.cluster.size / len(batch)
        scores = self.learner.learn(share, weight, self.schedule.learning_rate(self.step))
        self.step += 1
        for tally in self.cluster.gather(metrics.measure(scores, share.labels)):
            self.tally.add(tally)
        if self.step % metrics.PROGRESS_INTERVAL == 0:
            self.cluster.log(
                metrics.progress_line(self.step, self.schedule.total_steps, self.tally)
            )

    def _end_epoch(self) -> None:
        results = self.tally.results("train")
        self.tally = metrics.Tally()
        if self.cluster.is_leader:
            for name, split in self.data.held_out.items():
                tally = metrics.measure(self.learner.score(split), split.labels)
                results |= tally.results(name)
            self.history.append(results)
        self._save()
        self.cluster.log(metrics.epoch_line(len(self.history), results))

    def _save(self) -> None:
        if self.cluster.is_leader:
            progress = {"step": self.step, "tally": asdict(self.tally), "history": self.history}
            with checkpoints.replacing(self.checkpoint) as stream:
                self.learner.write_checkpoint(stream, self.identity | progress)

    def _resume(self) -> None:
        # The leader sends the file to all, since other hosts may not see its folder.
        is_mine_to_read = self.cluster.is_leader and self.checkpoint.exists()
        content = self.cluster.gather(self.checkpoint.read_bytes() if is_mine_to_read else None)[0]
        if content is None:
            return
        try:
            stored = self.learner.read_checkpoint(io.BytesIO(content))
        except Exception as error:  # Damage surfaces as almost any type of error.
            raise checkpoints.unreadable(self.checkpoint) from error
        checkpoints.require_same_run(self.checkpoint, stored, self.identity)
        self.learner.restore(stored)
        self.step, self.history = stored["step"], stored["history"]
        self.tally = metrics.Tally(**stored["tally"])
        self.cluster.log(f"Resuming after step {self.step} of {self.schedule.total_steps}")

    def _check_cluster(self) -> None:
        if self.cluster.size < len(job.hosts()):
            raise InputError("the hosts were not started together. Choose the mpi distribution.")
        if len(set(self.cluster.gather(self.identity["training_data"]))) > 1:
            raise InputError(
                "the hosts hold different training data. This program divides the images among "
                "them itself, so give the channel as FullyReplicated, not ShardedByS3Key."
            )
        where = f"processes={self.cluster.size} device={self.learner.device_name}"
        self.cluster.log(f"Training on {self.data}; {where}")
