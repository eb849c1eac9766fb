"""PyTorch's defaults."""

import contextlib
import ctypes
import functools
import io
import os
import pickle
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.multiprocessing.reductions import StorageWeakRef

from sagedock_contract import media_types
from sagedock_contract.artifacts import holds_transformers_model
from sagedock_contract.errors import UserError
from sagedock_contract.runtime import other_rows
from sagedock_serving import linux, negotiation, weight_files
from sagedock_serving.adapters import SMALLEST_SHARED, Adapter, Share
from sagedock_serving.codecs import json_codec
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

# torch.load would import this afresh in every worker. Older versions have no such module.
with contextlib.suppress(ImportError):
    import torch.utils.serialization

_MISFIT = re.compile(
    r"shapes cannot be multiplied|size mismatch|must match the size|invalid for input of size"
    r"|Dimension out of range|index out of range|same dtype|scalar type|should be the same"
    r"|[Ee]xpected .*(input|channels)|Kernel size can't be greater|Output size is too small"
    r"|need to be at least 1D|should contain \d+ elements|must be equal to input_size"
)
_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_SHORTAGE = re.compile(r"can't allocate memory|not enough memory")
_NEEDS_AUTOGRAD = re.compile(r"[Ii]nference ?([Mm]ode|tensor)|requires?.grad")
_torch_compile: Any = getattr(torch, "compile", None)
_CAN_SHARE = not other_rows.lacks("shared weights")
_OutOfMemoryError: Any = getattr(torch.cuda, "OutOfMemoryError", ())
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


class PyTorch(Adapter):
    usual_imports = (*Adapter.usual_imports, "torchvision")
    networks = (torch.nn.Module,)

    def __init__(self) -> None:
        self._device = torch.device("cpu")
        self._needs_autograd = False
        self._threads = self._borrowed = 0

    @contextlib.contextmanager
    def preloading(self) -> Iterator[None]:
        """Have modules ask NVML whether there is a GPU, since asking CUDA breaks it in forks."""
        was_set = _ASK_NVML in os.environ
        os.environ.setdefault(_ASK_NVML, "1")
        _replace_compile()
        yield
        if not was_set:
            # Importing an older accelerate removes it.
            os.environ.pop(_ASK_NVML, None)

    def gpu_count(self) -> int:
        # The count alone includes GPUs whose driver is too old.
        return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0

    def start_worker(self, gpu: int | None) -> None:
        # Only the CPU's generator was seeded before the fork.
        torch.default_generator.seed()
        _replace_compile()
        if gpu is not None:
            self._device = torch.device("cuda", gpu)
            torch.cuda.set_device(self._device)

    def free_gpu_cache(self) -> None:
        torch.cuda.empty_cache()

    def set_threads(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._threads = threads

    def borrow_cores(self, count: int) -> None:
        # A handler that has chosen a number keeps it.
        if torch.get_num_threads() == self._threads + self._borrowed:
            torch.set_num_threads(self._threads + count)
            self._borrowed = count

    def share_weights(self, networks: list[Any], share: Share, among_models: bool) -> None:
        """Move each storage with all its tensors, so that ties and views stay as they are."""
        if not _CAN_SHARE:
            return  # The server said so as it started.
        if not hasattr(torch, "_lazy_clone"):
            raise RuntimeError(f"its torch, {torch.__version__}, is too old to share them")
        # One model's workers already share such a file, but another model has its own.
        mapped = linux.private_mappings(".safetensors") if among_models else []
        for tensors in _movable_groups(networks, mapped):
            storage = tensors[0].untyped_storage()
            memory = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
            if (mapping := share(np.frombuffer(memory, np.uint8))) is None:
                continue
            target = torch.from_numpy(mapping).untyped_storage()
            # Private, until torch has a public way to give a storage other memory.
            if hasattr(storage, "_swap_data_ptr_"):
                storage._swap_data_ptr_(target)
            else:
                _point(tensors, target)

    def load_model(self, folder: Path, named_file: str) -> Any:
        path = _model_file(folder, named_file)
        if _is_torchscript(path):
            return torch.jit.load(path, map_location=self._device).to(self._device)
        model = torch.load(path, map_location=self._device)
        if not isinstance(model, torch.nn.Module):
            raise UserError(
                f"{path} holds weights but no network. Define model_fn in code/inference.py, "
                "or save the model with torch.jit.save."
            )
        return model

    def prepare_model(self, model: Any) -> Any:
        if isinstance(model, torch.nn.Module):
            return model.to(self._device).eval()
        return super().prepare_model(model)

    def body_type(self, settings: Settings) -> type[bytearray]:
        """The class that TorchServe gives a body, on any endpoint."""
        return bytearray

    def decode_for_hook(
        self, body: bytes, content_type: str | None, file_layout: str | None
    ) -> Any:
        """A JSON object stays a dict, since no tensor could hold it."""
        if _OBJECT.match(body):
            media = negotiation.parse(content_type or media_types.JSON)
            if media.essence == media_types.JSON:
                return json_codec.parse(negotiation.decode_text(body, media))
        return super().decode_for_hook(body, content_type, file_layout)

    def from_numpy(self, array: NDArray[Any]) -> Any:
        return torch.from_numpy(array).to(self._device)

    def predict(self, data: Any, model: Any) -> Any:
        with torch.no_grad():
            return model(data.to(self._device) if hasattr(data, "to") else data)

    def predict_for_encoder(self, data: Any, model: Any) -> Any:
        """Predict in inference mode, which is a tenth quicker, unless the model uses autograd."""
        if not self._needs_autograd:
            try:
                with torch.inference_mode():
                    return model(data)
            except RuntimeError as error:
                if not _NEEDS_AUTOGRAD.search(str(error)):
                    raise
                self._needs_autograd = True
        return self.predict(data, model)

    def tensor_to_numpy(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # NumPy has no bfloat16.
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)

    def save_tensor(self, result: object) -> bytes | None:
        if not isinstance(result, torch.Tensor):
            return None
        saved = io.BytesIO()
        torch.save(result.cpu(), saved)
        return saved.getvalue()

    def is_misfit(self, error: BaseException) -> bool:
        return bool(_MISFIT.search(str(error).strip().rpartition("\n")[2]))

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, _OutOfMemoryError) or bool(_SHORTAGE.search(str(error)))

    def explain_load_error(self, error: BaseException) -> str | None:
        if isinstance(error, pickle.UnpicklingError) and "Unsupported global" in str(error):
            return (
                "The file is a pickle of more than weights, which torch.load refuses by default. "
                "If you trust it, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1."
            )
        return None


def _replace_compile() -> None:
    if _torch_compile:
        torch.compile = _compile


# It takes the place of torch.compile. That can end once torch runs eagerly with no compiler.
@functools.wraps(_torch_compile)
def _compile(*arguments: Any, **options: Any) -> Any:
    """torch.compile for an image with no compiler. It still wraps, for checkpoints' key names."""
    if options.get("backend", "inductor") == "inductor" and not shutil.which(
        os.environ.get("CXX") or "g++"
    ):
        _run_uncompiled()
        options |= {"backend": "eager", "mode": None, "options": None}
    return _torch_compile(*arguments, **options)


@functools.cache
def _run_uncompiled() -> None:
    log.warning(
        "There is no C++ compiler, so torch.compile leaves the model uncompiled. "
        "For an image with one, run: sagedock build pytorch --with-compiler"
    )
    # Before 2.6 the eager backend does the same, after tracing the model.
    if torch.__version__ >= "2.6":
        torch.compiler.set_stance("force_eager")


def _movable_groups(networks: list[Any], mapped: list[range]) -> Iterator[list[Any]]:
    """The tensors on each storage of parameters that nothing else refers to.

    Buffers stay, as they may be resized.
    """
    # The counts of uses and a module's tables are private, and stay until torch can list what
    # refers to a storage.
    users: dict[int, dict[int, Any]] = {}
    weights: dict[int, Any] = {}
    unshared: set[int] = set()
    for network in networks:
        attributes = vars(network)
        parameters, buffers = (
            [tensor for _, tensor in attributes.get(table, {}).items()]
            for table in ("_parameters", "_buffers")
        )
        # TorchScript holds a reference of its own.
        references = 2 if isinstance(network, torch.jit.ScriptModule) else 1
        for tensor in filter(_is_large_and_plain, (*parameters, *buffers, *attributes.values())):
            users.setdefault(tensor.untyped_storage()._cdata, {})[id(tensor)] = tensor
            if tensor._use_count() <= references:
                unshared.add(id(tensor))
        for tensor in filter(_is_large_and_plain, parameters):
            weights[tensor.untyped_storage()._cdata] = tensor
    for storage, tensor in weights.items():
        tensors = list(users[storage].values())
        is_mapped = any(tensor.untyped_storage().data_ptr() in span for span in mapped)
        is_own = unshared.issuperset(users[storage]) and (is_mapped or _owns_its_memory(tensor))
        if is_own and _are_the_only_users(tensors):
            yield tensors


def _are_the_only_users(tensors: list[Any]) -> bool:
    if hasattr(torch._C, "_storage_Use_Count"):
        storage = tensors[0].untyped_storage()
        # Besides the tensors, the storage's Python object counts as a use.
        return bool(torch._C._storage_Use_Count(storage._cdata) == len(tensors) + 1)
    # Torch 2.6 has no such count for CPUs. So leave for a copy, and return if the storage lives on.
    weight_files.require_one_thread()
    left = StorageWeakRef(tensors[0].untyped_storage())
    _point(tensors, tensors[0].untyped_storage().clone())
    if left.expired():
        return True
    _point(tensors, torch.UntypedStorage._new_with_weak_ptr(left.cdata))
    return False


def _point(tensors: list[Any], storage: Any) -> None:
    for tensor in tensors:
        with torch.inference_mode(tensor.is_inference()):
            view = torch.empty(0, dtype=tensor.dtype, device="cpu")
            tensor.data = view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _is_large_and_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested or value.is_conj() or value.is_neg())
        and value.untyped_storage().nbytes() >= SMALLEST_SHARED
    )


def _owns_its_memory(tensor: Any) -> bool:
    """Whether its memory is neither mapped nor an array's. Only a lazy clone reveals that."""
    try:
        # Private, until a storage can say who owns its memory.
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _model_file(folder: Path, named_file: str) -> Path:
    for name in (named_file, "model.pt"):
        if (folder / name).is_file():
            return folder / name
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    candidates = [entry for entry in entries if entry.suffix in (".pt", ".pth") and entry.is_file()]
    # A checkpoint of a Trainer's has several, such as optimizer.pt.
    if len(candidates) != 1 and holds_transformers_model(folder):
        raise UserError(
            f"{folder} holds a transformers model and no model_fn. Serve it with Hugging Face's "
            "image: --framework huggingface."
        )
    if len(candidates) != 1:
        found = ", ".join(entry.name for entry in (candidates or entries)[:20]) or "nothing"
        raise UserError(
            f"With no model_fn, {folder} must hold model.pt, or one .pt or .pth file, but it holds "
            f"{found}. Unpack the model directly there, or define model_fn in code/inference.py."
        )
    return candidates[0]


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


ADAPTER = PyTorch()
