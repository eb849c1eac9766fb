"""Inputs unlike the samples, on which an engine must agree too."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from sagedock_serving.optimization.calls import ForwardCall
from sagedock_serving.optimization.exports import Dimension

_OUTSIDE_MOST_TABLES = 1_000_003


def free_dimensions(samples: Sequence[ForwardCall]) -> list[set[Dimension]]:
    """The choices of dimensions to leave free, widest first. A fixed one makes a faster graph."""
    tensors = samples[0].tensors
    every = [(position, axis) for position, t in enumerate(tensors) for axis in range(t.dim())]
    varied = {
        (n, axis) for n, axis in every if len({s.tensors[n].shape[axis] for s in samples}) > 1
    }
    # Batches, and the length of token ids and their masks.
    usual = {
        (n, axis)
        for n, axis in every
        if axis == 0 or (tensors[n].dim() == 2 and not tensors[n].is_floating_point())
    }
    return [varied | usual, varied] if usual - varied else [varied]


def of(call: ForwardCall, free: Collection[Dimension]) -> Iterator[ForwardCall]:
    """Inputs with other values, other masks, and other sizes."""
    random = torch.Generator().manual_seed(0)
    groups = sorted({(axis, call.tensors[n].shape[axis]) for n, axis in free})
    choices = [call.tensors, list(map(_with_padding, call.tensors))]
    if any(map(_is_mask, call.tensors)):
        choices.append([_with_padding(each, start=1) for each in call.tensors])
    for axis, size in groups:
        members = {n for n, own in free if own == axis and call.tensors[n].shape[axis] == size}
        for other in sorted({1, size + 1, size + 4} - {size}):
            rows = torch.arange(other) % size
            choices.append(
                [
                    t.index_select(axis, rows) if n in members else t
                    for n, t in enumerate(call.tensors)
                ]
            )
    for tensors in choices:
        yield ForwardCall(
            *call.with_tensors([_with_other_values(each, random) for each in tensors])
        )


def out_of_range(call: ForwardCall) -> Iterator[ForwardCall]:
    """Inputs with an integer that PyTorch is likely to refuse."""
    for position, tensor in enumerate(call.tensors):
        if tensor.dtype in (torch.int32, torch.int64) and tensor.numel():
            for value in (-1, _OUTSIDE_MOST_TABLES):
                tensors = [each.contiguous().clone() for each in call.tensors]
                tensors[position].view(-1)[-1] = value
                yield ForwardCall(*call.with_tensors(tensors))


def _is_mask(tensor: Any) -> bool:
    return not tensor.is_floating_point() and bool(((tensor == 0) | (tensor == 1)).all())


def _with_padding(tensor: Any, start: int = 0) -> Any:
    if not _is_mask(tensor) or not tensor.dim() or tensor.shape[-1] < 2:
        return tensor
    padded, start = tensor.clone(), start or tensor.shape[-1] * 2 // 3
    padded[..., start:] = tensor[..., start:] == 0
    return padded


def _with_other_values(tensor: Any, random: Any) -> Any:
    """Other values of about the same size, since errors are measured against the largest output."""
    if _is_mask(tensor):
        return tensor.clone()
    order = torch.randperm(tensor.numel(), generator=random)
    shuffled = tensor.flatten()[order].reshape(tensor.shape)
    if not tensor.is_floating_point():
        return shuffled
    noise = torch.rand(tensor.shape, generator=random)
    return shuffled * (0.5 + noise) if tensor.any() else noise
