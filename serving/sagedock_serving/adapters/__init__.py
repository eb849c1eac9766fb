"""All that a worker needs to know about a framework.

Each has one module or package here, named after it, with an `ADAPTER`. Importing that may import
the framework, but must run no operation in it.
"""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_contract.errors import UserError
from sagedock_serving import codecs
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.context import Context
from sagedock_serving.handling.handler import Handler
from sagedock_serving.settings import Settings

Bytes = NDArray[np.uint8]
Share = Callable[[Bytes], Bytes | None]
"""Gives the same bytes in memory that is shared until it is written, or declines."""
SMALLEST_SHARED = 64 * 1024
"""Below this, a file and a mapping cost more than they save."""


class Adapter(ABC):
    usual_imports: tuple[str, ...] = ("PIL.Image", "cv2")
    """Slow imports that many handlers make, and that a multi-model zygote makes for them."""
    networks: tuple[type, ...] = ()
    """The classes whose instances `share_weights` takes."""
    takes_rows = True
    """Whether the default input is an array of rows, which a batch may join with others."""
    failure_status: int | None = None
    """The status that AWS's image gives to every failed request, if it has only one."""

    def preloading(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds the zygote's import of further modules."""
        return contextlib.nullcontext()

    @abstractmethod
    def gpu_count(self) -> int: ...

    @abstractmethod
    def start_worker(self, gpu: int | None) -> None:
        """Choose the device and reseed, once the process has been forked."""

    def free_gpu_cache(self) -> None:
        """Return the GPU memory that the framework keeps for later, if it can."""
        return

    def set_threads(self, threads: int) -> None:
        """Size the framework's own thread pools, besides those of OpenMP and BLAS."""
        return

    def borrow_cores(self, count: int) -> None:
        """Use this many more threads, if the framework can change them between requests."""
        return

    def share_weights(self, networks: list[Any], share: Share, among_models: bool) -> None:
        """Move weights to what `share` gives, but none that anything else may point into."""
        return

    def native_handler(
        self,
        script: ModuleType | None,
        artifact: OpenedArtifact,
        context: Context,
        settings: Settings,
    ) -> Handler | None:
        """A handler in a style of the framework's own, if the model is meant for one."""
        return None

    @abstractmethod
    def load_model(self, folder: Path, named_file: str) -> Any:
        """The default model_fn. `named_file` comes from the manifest, and may be empty."""

    def note_model(self, model: Any, settings: Settings) -> None:
        """Remember the worker's one model, if the default input depends on it."""
        return

    def prepare_model(self, model: Any) -> Any:
        """Make a model ready for `predict`, whoever loaded it."""
        if not callable(model):
            raise UserError(
                f"model_fn returned {type(model).__name__}, which cannot be called. "
                "Return the model, or define predict_fn."
            )
        return model

    def body_type(self, settings: Settings) -> type[bytes] | type[bytearray]:
        """The class of a binary body, as AWS's image for the framework gives it."""
        return bytes

    def decode(self, body: bytes, content_type: str | None, file_layout: str | None) -> Any:
        """The default input_fn, up to `from_numpy`. Only arrays are ever joined into batches."""
        return codecs.decode(body, content_type, file_layout)

    def decode_for_hook(
        self, body: bytes, content_type: str | None, file_layout: str | None
    ) -> Any:
        """The whole default input_fn, for a predict_fn of the user's."""
        return self.from_numpy(self.decode(body, content_type, file_layout))

    def choose_media_type(self, accepted: tuple[str, ...]) -> str:
        """The one that `encode` is to write. Raises a 406 if it can write none."""
        return codecs.choose(accepted)

    def encode(self, prediction: Any, media_type: str) -> bytes:
        """The default output_fn."""
        return codecs.encode(self.to_numpy(prediction), media_type)

    def stream_type(self, chosen: str) -> str:
        """The media type that the default output_fn gives a stream."""
        return chosen

    def encode_piece(self, piece: Any, media_type: str) -> bytes:
        """Encode one piece of a stream, as the default output_fn does."""
        return codecs.encode_piece(self.to_numpy(piece), media_type)

    def from_numpy(self, array: Any) -> Any:
        """What the model takes, from what `decode` gave."""
        return array

    @abstractmethod
    def predict(self, data: Any, model: Any) -> Any:
        """The default predict_fn."""

    def predict_for_encoder(self, data: Any, model: Any) -> Any:
        """Like `predict`, for a result that no hook of the user's will see."""
        return self.predict(data, model)

    @abstractmethod
    def tensor_to_numpy(self, value: Any) -> Any:
        """An array for one of the framework's tensors, and any other value as it is."""

    def to_numpy(self, prediction: Any) -> Any:
        """The prediction with each of its tensors made an array."""
        if isinstance(prediction, dict):
            return {key: self.to_numpy(value) for key, value in prediction.items()}
        if isinstance(prediction, list | tuple):
            return [self.to_numpy(item) for item in prediction]
        return self.tensor_to_numpy(prediction)

    def reply_of(self, result: Any) -> Any:
        """What output_fn or transform_fn returned, as a body or as a body with its type."""
        return result

    def save_tensor(self, result: object) -> bytes | None:
        """The body for a handler that returns a bare tensor, unless that is to be JSON."""
        return None

    @abstractmethod
    def is_misfit(self, error: BaseException) -> bool:
        """Whether `predict` failed over its input's shape or type."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether it is the framework's own error for a lack of memory."""
        return False

    def explain_load_error(self, error: BaseException) -> str | None:
        """A better message than the framework's own, where we have one."""
        return None


def load(framework: str) -> Adapter:
    adapter: Adapter = importlib.import_module(f"{__name__}.{framework}").ADAPTER
    return adapter
