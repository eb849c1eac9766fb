"""All that a worker needs to know about a framework. Each has one module, named after it."""

import importlib
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray


class Adapter(Protocol):
    """Importing the module may import the framework, but must run no operation in it."""

    def gpu_count(self) -> int: ...

    def start_worker(self, gpu: int | None) -> None:
        """Choose the device and reseed, once the process has been forked."""

    def set_threads(self, threads: int) -> None: ...

    def load_model(self, folder: Path, named_file: str) -> Any:
        """The default model_fn. `named_file` comes from the manifest, and may be empty."""

    def prepare_model(self, model: Any) -> Any:
        """Make a model ready for `predict`, whoever loaded it."""

    def from_numpy(self, array: NDArray[Any]) -> Any: ...

    def predict(self, data: Any, model: Any) -> Any:
        """The default predict_fn."""

    def to_numpy(self, prediction: Any) -> Any:
        """The prediction with each of its tensors made an array."""

    def save_tensor(self, result: object) -> bytes | None:
        """The body for a handler that returns a bare tensor, or None for any other result."""

    def is_misfit(self, error: BaseException) -> bool:
        """Whether `predict` failed over its input's shape or type."""

    def is_out_of_memory(self, error: BaseException) -> bool: ...

    def explain_load_error(self, error: BaseException) -> str | None:
        """A better message than the framework's own, where we have one."""


def load(framework: str) -> Adapter:
    adapter: Adapter = importlib.import_module(f"{__name__}.{framework}").ADAPTER
    return adapter
