"""What a launcher is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import limits
from sagedock_training.preparation.job import PreparedJob
from sagedock_training.supervision.supervisor import Command, Role


@dataclass(frozen=True)
class HostGroup:
    """The hosts that train together, and the environment that they share."""

    job: PreparedJob
    hosts: list[str]
    interface: str
    environment: dict[str, str]

    @property
    def host(self) -> str:
        return self.job.config.resources.current_host

    @property
    def index(self) -> int:
        return self.hosts.index(self.host)

    def count(self, setting: str, default: int) -> int:
        text = self.job.setting(setting) or str(default)
        if not text.isdecimal() or not 1 <= int(text) <= 65536:
            raise UserError(f"{setting} is {text!r}. Set it to a whole number from 1 to 65536.")
        return int(text)

    def processes_per_host(self) -> int:
        accelerators = self.job.toolkit.num_gpus or self.job.toolkit.num_neurons
        return self.count("sagemaker_mpi_num_of_processes_per_host", accelerators or 1)

    def sharing_cores(self, processes: int) -> dict[str, str]:
        """The environment, set so that the ranks of a host do not each take every core."""
        if processes == 1:
            return self.environment
        return {"OMP_NUM_THREADS": str(max(1, limits.cpu_count() // processes))} | self.environment

    def script_per_host(self, variables: dict[str, str]) -> Command:
        entry_point = self.job.entry_point
        alone = len(self.job.config.resources.hosts) == 1
        name = entry_point.name if alone else self._rank_name(self.index)
        return Command(name, self.job.script(), self.environment | variables, entry_point.folder)

    def rank(self, arguments: list[str], environment: dict[str, str], folder: Path) -> Command:
        name = self._rank_name(int(environment["RANK"]))
        shares_output = environment["LOCAL_WORLD_SIZE"] != "1"
        return Command(name, arguments, environment, folder, shares_output=shares_output)

    def helper(
        self, name: str, role: Role, arguments: list[str], environment: dict[str, str]
    ) -> Command:
        folder = self.job.entry_point.folder
        return Command(f"{name} on {self.host}", arguments, environment, folder, role)

    def _rank_name(self, rank: int) -> str:
        return f"{self.job.entry_point.name} (rank {rank} on {self.host})"


@dataclass(frozen=True)
class Plan:
    """What to run on this host."""

    description: str
    commands: list[Command]
    rank: Callable[[dict[str, str], Path], Command] | None = None
    """Makes a rank from the environment and folder that an engine gave its shim."""
    daemon: Callable[[list[str]], Command] | None = None
    """Makes Open MPI's daemon from mpirun's arguments, on every host but the first."""
