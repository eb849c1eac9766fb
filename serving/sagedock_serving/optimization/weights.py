"""A module's tensors, and whether any has changed since an engine copied it."""

import functools
import hashlib
import operator
from typing import Any

import numpy as np
import torch

from sagedock_serving.optimization.pages import WriteWatch, memory_at
from sagedock_serving.optimization.stored import CannotOptimize

_dtype = operator.attrgetter("dtype")


class Weights:
    def __init__(self, sources: list[Any]) -> None:
        """The sources are a snapshot's tensors and arrays."""
        self.sources = sources
        self.tensors = list(map(_as_tensor, sources))
        self._arrays = [each for each in sources if isinstance(each, np.ndarray)]
        # These keep their shapes, and their memory alive, whatever is assigned to `.data`.
        self._originals = [tensor.detach() for tensor in self.tensors]
        self._marks = self._current_marks()
        self._watch = WriteWatch(_span(tensor) for tensor in self.tensors if tensor.numel())

    @functools.cached_property
    def digests(self) -> list[str]:
        return list(map(digest_of, self.tensors))

    @property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def is_current(self) -> bool:
        """Whether no weight has changed. The memory is read last, once known to be in place."""
        return (
            self._current_marks() == self._marks
            and all(map(torch.Tensor.is_set_to, self.tensors, self._originals))
            and self._watch.is_unchanged()
        )

    def _current_marks(self) -> list[object]:
        return [
            *map(torch.Tensor.data_ptr, self.tensors),
            *map(_dtype, self.tensors),
            *(array.__array_interface__ for array in self._arrays),
        ]


def digest_of(tensor: Any) -> str:
    dense = tensor.detach().contiguous()
    digest = hashlib.sha256(f"{dense.dtype} {tuple(dense.shape)}".encode())
    # Not `Tensor.numpy`, after which a tensor can never be resized.
    digest.update(memory_at(range(dense.data_ptr(), dense.data_ptr() + dense.nbytes)))
    return digest.hexdigest()


def _as_tensor(value: Any) -> Any:
    tensor = torch.from_numpy(value) if type(value) is np.ndarray else value
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    if not is_plain or tensor.layout != torch.strided:
        raise CannotOptimize("it has sparse, quantized or other special weights")
    if not tensor.is_cpu:
        raise CannotOptimize("its weights are not on the CPU")
    return tensor


def _span(tensor: Any) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
