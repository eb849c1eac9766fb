"""Makes the ranks of a `Trainer` or an `Accelerator` train together, with or without GPUs.

Both take a launcher's ranks to have a GPU each. With none, old versions fail, and new ones let
each rank train a model of its own.
"""

import functools
import os
import re
import sys
from typing import Any

_GPU_INSTANCE = re.compile(r"ml\.[gp]r?\d")
_GPU_FORMATS = ("fp16", "fp16_full_eval", "bf16", "bf16_full_eval", "tf32")


def guard(module: Any) -> None:
    if module.__name__ == "accelerate.state":
        if _is_rank() and not _has_gpu():
            os.environ.setdefault("ACCELERATE_USE_CPU", "true")
        return
    # That path needs CUDA and AWS's own launcher. Our smddp is torch's NCCL or gloo in any case.
    module.is_sagemaker_dp_enabled = lambda: False
    if module.__name__ == "transformers.training_args":
        complete = module.TrainingArguments.__post_init__

        @functools.wraps(complete)
        def __post_init__(self: Any) -> None:
            _suit_cpus(self)
            complete(self)

        module.TrainingArguments.__post_init__ = __post_init__


def _suit_cpus(arguments: Any) -> None:
    is_rehearsal = _GPU_INSTANCE.match(os.environ.get("SM_CURRENT_INSTANCE_TYPE", ""))
    if not (_is_rank() or is_rehearsal) or _has_gpu():
        return
    if _is_rank():
        is_old = not hasattr(arguments, "use_cpu")
        setattr(arguments, "no_cuda" if is_old else "use_cpu", True)
        backend = "ddp_backend" if hasattr(arguments, "ddp_backend") else "xpu_backend"
        if getattr(arguments, backend, None) in (None, "nccl", "smddp"):
            setattr(arguments, backend, "gloo")
    if is_rehearsal and (formats := [n for n in _GPU_FORMATS if getattr(arguments, n, None)]):
        vars(arguments).update(dict.fromkeys(formats, False), tf32=None)
        sys.stderr.write(f"sagedock: with no GPU here, these are off: {', '.join(formats)}\n")


def _is_rank() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def _has_gpu() -> bool:
    try:
        import torch
    except ImportError:  # so it is TensorFlow's trainer, which needs no help
        return True
    return bool(torch.cuda.is_available())
