"""Chainer's defaults."""

import sys
from pathlib import Path
from typing import Any

import chainer
import numpy as np
from chainer.backends import cuda
from chainer.utils.type_check import InvalidType

from sagedock_contract.errors import UserError
from sagedock_serving.adapters import Adapter, Share


class Chainer(Adapter):
    networks = (chainer.Link,)

    def gpu_count(self) -> int:
        if not cuda.available:
            return 0
        try:
            return int(cuda.cupy.cuda.runtime.getDeviceCount())
        except cuda.cupy.cuda.runtime.CUDARuntimeError:
            return 0

    def start_worker(self, gpu: int | None) -> None:
        if gpu is not None:
            cuda.get_device_from_id(gpu).use()

    def free_gpu_cache(self) -> None:
        cuda.cupy.get_default_memory_pool().free_all_blocks()

    def share_weights(self, networks: list[Any], share: Share, among_models: bool) -> None:
        """Move each parameter's array, but not one that is held twice or has a view."""
        attributes = (value for link in networks for value in vars(link).values())
        for parameter in [each for each in attributes if type(each) is chainer.Parameter]:
            array = parameter.array
            plain = type(array) is np.ndarray and array.flags.owndata and array.flags.c_contiguous
            # The parameter, this variable and the call's argument.
            if plain and sys.getrefcount(array) == 3:
                mapping = share(array.reshape(-1).view(np.uint8))
                if mapping is not None:
                    parameter.array = mapping.view(array.dtype).reshape(array.shape)

    def load_model(self, folder: Path, named_file: str) -> Any:
        raise UserError(
            "Chainer saves weights but no network, so it needs a model_fn. Define one in "
            f"{folder}/code/inference.py, or name your script with SAGEMAKER_PROGRAM and "
            "SAGEMAKER_SUBMIT_DIRECTORY."
        )

    def predict(self, data: Any, model: Any) -> Any:
        if isinstance(model, chainer.Link) and isinstance(data, np.ndarray):
            data = model.device.send(_in_precision_of(model, data))
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            return self.to_numpy(model(data))

    def tensor_to_numpy(self, value: Any) -> Any:
        array = value.array if isinstance(value, chainer.Variable) else value
        return cuda.to_cpu(array) if isinstance(array, cuda.ndarray) else array

    def is_misfit(self, error: BaseException) -> bool:
        return isinstance(error, InvalidType)


def _in_precision_of(model: Any, data: Any) -> Any:
    """Cast floats to the model's precision: NumPy makes float64, and Chainer refuses a mix."""
    weights = next(model.params(include_uninit=False), None)
    if weights is None or data.dtype.kind != "f" or weights.dtype.kind != "f":
        return data
    return data.astype(weights.dtype, copy=False)


ADAPTER = Chainer()
