"""The memory of each GPU, from NVML, which unlike CUDA takes none of it.

Only whole cards are read: NVML names a card's processes by PIDs that a container cannot see.
"""

import contextlib
import ctypes
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sagedock_contract import cuda
from sagedock_contract.runtime import gpus


class Card(NamedTuple):
    """Both figures are 0 for a card that NVML cannot read."""

    total: int
    free: int


class Cards:
    """The GPUs that workers see, in CUDA's order. Without NVML there seem to be none."""

    def __init__(self) -> None:
        self._handles: list[ctypes.c_void_p] = []
        self._loading: Counter[int] = Counter()
        self._turns = itertools.count()
        with contextlib.suppress(OSError, AttributeError):
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if gpus.count() and not self._nvml.nvmlInit_v2():
                # NVML has an order of its own, and ignores CUDA_VISIBLE_DEVICES.
                self._handles = list(map(self._find, cuda.driver().uuids))
        self._at_start = self.read()
        self.loaded: dict[object, int] = {}
        """What each worker's load is counted as having taken."""

    def read(self) -> list[Card]:
        return list(map(self._read, self._handles))

    def choose(self, taken: Sequence[int], only_those: bool = False) -> int:
        """The GPU for a model's next worker: of those with the fewest of them, the emptiest.

        With no card to read, each worker gets the next number, and wraps it around its GPUs.
        """
        turn, cards = next(self._turns), self.read()

        def crowding(gpu: int) -> tuple[float, ...]:
            # A load in progress has not taken its memory yet.
            free = cards[gpu].free / (1 + self._loading[gpu])
            return taken.count(gpu), -free, (gpu - turn) % len(cards)

        return min(taken if only_those else range(len(cards)), key=crowding) if cards else turn

    @contextlib.contextmanager
    def loading_on(self, gpu: int) -> Iterator[None]:
        self._loading += Counter([gpu])
        try:
            yield
        finally:
            self._loading -= Counter([gpu])

    def taken_since(self, before: list[Card]) -> int:
        """The bytes that were taken on all cards, since a handler may use more than its own."""
        return sum(max(0, a.free - b.free) for a, b in zip(before, self.read(), strict=True))

    def taken_by_requests(self) -> int:
        """The bytes that no load accounts for, or 0 while one is under way."""
        if self._loading:
            return 0
        return max(0, self.taken_since(self._at_start) - sum(self.loaded.values()))

    def _find(self, uuid: str) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        for kind in ("GPU", "MIG"):
            name = f"{kind}-{uuid}".encode()
            if not self._nvml.nvmlDeviceGetHandleByUUID(name, ctypes.byref(handle)):
                return handle
        return ctypes.c_void_p()

    def _read(self, handle: ctypes.c_void_p) -> Card:
        total_free_used = (ctypes.c_ulonglong * 3)()
        if not handle or self._nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used):
            return Card(0, 0)
        return Card(total_free_used[0], total_free_used[1])
