"""The ranks of a job, and what they exchange over MPI. Nothing here needs TensorFlow."""

import atexit
import os
import time
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_contract.errors import UserError

# If the rank that ended had failed, the launcher should report that failure before it sees ours.
_ERROR_DELAY_SECONDS = 5


class World:
    """Every rank must make the same calls in the same order, and gets an error if it does not."""

    def __init__(self) -> None:
        self.size = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
        self.rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
        self.local_size = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
        self.local_rank = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", 0))
        # Among the ranks that share this one's local rank, of which each host has at most one.
        self.cross_rank, self.cross_size = 0, 1
        self.has_threads = True
        if self.size > 1:
            self._connect()

    def reduce(self, array: NDArray[Any], operation: str, name: str = "") -> NDArray[Any]:
        """`operation` is MPI's name for it, such as SUM."""
        self._agree(f"{operation.lower()} of {array.size} {array.dtype} values", name)
        result = np.empty(array.shape, array.dtype)
        self._ranks.Allreduce(np.ascontiguousarray(array), result, getattr(self._mpi, operation))
        return result

    def gather(self, value: Any, name: str = "") -> list[Any]:
        if self.size == 1:
            return [value]
        self._agree("allgather", name)
        return list(self._ranks.allgather(value))

    def broadcast(self, value: Any, root: int, what: str = "an object", name: str = "") -> Any:
        self.require_rank(root)
        if self.size == 1:
            return value
        self._agree(f"broadcast of {what} from rank {root}", name)
        return self._ranks.bcast(value, root)

    def require_rank(self, root: int) -> None:
        if not 0 <= root < self.size:
            raise UserError(f"root_rank is {root}, but the ranks are 0 to {self.size - 1}.")

    def _connect(self) -> None:
        # The import starts MPI, which a lone process and the inference image do without.
        from mpi4py import MPI
        from mpi4py.util import pkl5

        self._mpi = MPI
        # A copy keeps our messages apart from the script's own. pkl5 lifts the limit of 2 GiB.
        self._ranks = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
        self.has_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        local_ranks = self._ranks.allgather(self.local_rank)
        self.cross_rank = local_ranks[: self.rank].count(self.local_rank)
        self.cross_size = local_ranks.count(self.local_rank)
        # A rank that exits sends the others its rank and how many calls it has made.
        self._exit_channel = MPI.COMM_WORLD.Dup()
        self._calls = 0
        self._received_exit = np.zeros(2, np.int64)
        self._exit_request = self._exit_channel.Irecv(self._received_exit)
        self._calls_of_ended: dict[int, int] = {}
        atexit.register(self._announce_exit)

    def _agree(self, call: str, name: str) -> None:
        """MPI itself returns wrong numbers for mismatched calls, and hangs on a missing one."""
        self._calls += 1
        call += f" named {name!r}" if name else ""
        digest = zlib.crc32(call.encode())
        extremes = np.array([digest, -digest], np.int64)
        self._await(self._ranks.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX), call)
        if extremes[0] != -extremes[1]:
            calls = self._ranks.allgather(call)
            other = next(rank for rank, theirs in enumerate(calls) if theirs != calls[0])
            raise UserError(
                f"Rank 0 is at the {calls[0]}, but rank {other} is at the {calls[other]}. "
                "Make the same collective calls on every rank, in the same order."
            )

    def _await(self, request: Any, call: str) -> None:
        while True:
            for rank, calls in self._calls_of_ended.items():
                if calls < self._calls:
                    time.sleep(_ERROR_DELAY_SECONDS)
                    raise UserError(
                        f"Rank {rank} has ended, but rank {self.rank} needs it for the {call}. "
                        "Give every rank the same number of steps."
                    )
            if self._mpi.Request.Waitany([request, self._exit_request]) == 0:
                return
            rank, calls = self._received_exit.tolist()
            self._calls_of_ended[rank] = calls
            self._exit_request = self._exit_channel.Irecv(self._received_exit)

    def _announce_exit(self) -> None:
        if self._mpi.Is_finalized():
            return
        self._exit_request.Cancel()
        # Nobody may be listening, so the sends are not awaited and their buffer must live on.
        self._sent_exit = np.array([self.rank, self._calls], np.int64)
        for rank in set(range(self.size)) - {self.rank, *self._calls_of_ended}:
            self._exit_channel.Isend(self._sent_exit, rank).Free()
