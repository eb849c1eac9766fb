"""All that is particular to CUDA: weights on the GPU, and a bounded cache of captured graphs.

Without a GPU none of this is used, and the same programs run on the CPU.
"""

import functools
import hashlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

from sagedock_contract.settings import read_bool
from sagedock_serving.errors import describe
from sagedock_serving.logs import log

Function = Callable[..., Sequence[Any]]
MOST_CAPTURES, MOST_CAPTURED_BYTES = 256, 1 << 30
_MOST_SHAPES_SEEN = 4096
TF32_ROUNDING = 1e-2
"""By default cuDNN rounds a convolution's factors to 10 bits, in an ordinary worker too."""


@dataclass(frozen=True)
class _Capture:
    inputs: list[Any]
    replay: Callable[[], object]
    outputs: Sequence[Any]


@functools.cache
def find(number: int) -> "Gpu | None":
    return Gpu(torch.device("cuda", number)) if torch.cuda.is_available() else None


class Gpu:
    def __init__(self, device: Any) -> None:
        self.device = device
        self._may_capture = read_bool("SAGEDOCK_CUDA_GRAPHS", True)
        # Nothing else may touch the GPU during a capture.
        self._turn = threading.Lock()
        self._weights: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._captures: OrderedDict[tuple[weakref.ref[Function], Hashable], _Capture] = (
            OrderedDict()
        )
        self._seen: set[Hashable] = set()
        self._pool: Any = None
        self._stream: Any = None

    def place(self, weight: Any, dtype: Any) -> Any:
        """The weight on the GPU, where equal ones are held once."""
        key = hashlib.sha256(weight.numpy().tobytes()).digest(), weight.dtype, weight.shape, dtype
        with self._turn:
            if (placed := self._weights.get(key)) is None:
                # cuDNN's quickest convolutions take this layout, and pass it on.
                layout = torch.channels_last if weight.dim() == 4 else torch.preserve_format
                placed = self._weights[key] = weight.to(self.device, dtype, memory_format=layout)
            return placed

    def run(
        self, function: Function, inputs: list[Any], tf32: bool, note: Path
    ) -> tuple[list[Any], bool]:
        """The outputs, on the CPU, and whether they came from a capture.

        The file `note` tells later executors that this function could not be captured.
        """
        key = weakref.ref(function), tuple(each.shape for each in inputs)
        with self._turn, torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
            try:
                self._enter()
                if capture := self._captures.get(key) or self._capture(key, inputs, note):
                    self._captures.move_to_end(key)
                    for target, source in zip(capture.inputs, inputs, strict=True):
                        target.copy_(source)
                    capture.replay()
                    outputs = capture.outputs
                else:
                    outputs = function(*(each.to(self.device) for each in inputs))
                # At once, since captures share their memory.
                outputs = [each.to("cpu", copy=True) for each in outputs]
            except Exception:
                self._require_health()
                raise
            if len(self._seen) >= _MOST_SHAPES_SEEN:
                self._seen.clear()
            self._seen.add(key)
        return outputs, bool(capture)

    def return_free_memory(self) -> None:
        with self._turn:
            for key in [key for key in self._captures if not key[0]()]:
                del self._captures[key]
            torch.cuda.empty_cache()

    def _capture(self, key: Any, inputs: list[Any], note: Path) -> _Capture | None:
        """Capture a shape that has run before. One that comes only once is not worth it."""
        if not self._may_capture or key not in self._seen or note.exists():
            return None
        placed = [each.to(self.device, copy=True) for each in inputs]
        try:
            self._captures[key] = _Capture(placed, *self._record(key[0](), placed))
        except Exception as error:
            note.touch()
            _start_over("A graph cannot be captured, and will run without that", error)
        while len(self._captures) > 1 and self._is_full():
            self._captures.popitem(last=False)
        return self._captures[key]

    def _is_full(self) -> bool:
        held = (t.nbytes for each in self._captures.values() for t in (*each.inputs, *each.outputs))
        return len(self._captures) > MOST_CAPTURES or sum(held) > MOST_CAPTURED_BYTES

    def _enter(self) -> None:
        torch.cuda.set_device(self.device)

    def _record(self, function: Function, inputs: list[Any]) -> tuple[Any, Sequence[Any]]:
        if not self._captures:
            # A pool ends with its last graph.
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            function(*inputs)  # libraries set themselves up for each stream
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = function(*inputs)
        return graph.replay, outputs

    def _require_health(self) -> None:
        try:
            self._synchronize()
        except Exception as error:
            _start_over("The executor's GPU has failed", error)

    def _synchronize(self) -> None:
        torch.cuda.synchronize(self.device)


def _start_over(what: str, error: Exception) -> NoReturn:
    """End the executor, since CUDA stays broken in a process. Workers answer in the meantime."""
    log.warning("%s: %s", what, describe(error))
    os._exit(1)
