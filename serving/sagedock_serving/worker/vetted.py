"""The packages that are safe to import once for many workers.

Importing one of these reads nothing from the working folder, starts no thread, keeps no random
state that a worker does not reseed, and does not depend on calls made to it before. Each may depend
on environment variables. What its Python code reads is observed, so only the prefixes that its
compiled code reads, or that it searches the environment for, are listed.
"""

from sagedock_serving.settings import Settings

NO_DEFAULTS = "none"
_MATH = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_")
_CUDA = ("CUDA", "CUBLAS", "CUDNN", "NCCL_", "NVIDIA_")
_TORCH = (*_MATH, *_CUDA, "TORCH", "PYTORCH", "ATEN_", "FBGEMM_", "TQDM_")
_TENSORFLOW = (*_MATH, *_CUDA, "TF_", "XLA_", "GRPC_", "KERAS_")
_HUGGING_FACE = ("HF_", "TRANSFORMERS_", "TQDM_")
PREFIXES = {
    "torch": _TORCH,
    "torchaudio": _TORCH,
    "torchvision": _TORCH,
    "tensorflow": _TENSORFLOW,
    "keras": _TENSORFLOW,
    "tf_keras": _TENSORFLOW,
    "chainer": (*_MATH, *_CUDA, "CUPY_"),
    "xgboost": (*_MATH, "DMLC_"),
    "sklearn": _MATH,
    "scipy": _MATH,
    "joblib": (),
    "pandas": ("ARROW_", "JE_ARROW_"),
    "PIL": (),
    "cv2": ("OPENCV_",),
    "transformers": _HUGGING_FACE,
    "sentence_transformers": _HUGGING_FACE,
    "timm": _HUGGING_FACE,
}
READ_BY_PYTHON = ("TORCH_HOME", "HF_TOKEN")
"""Many handlers set these. Despite their prefixes, observation shows whether an import read one."""


def named(settings: Settings) -> list[str]:
    """The modules that the user vouches for."""
    return [name for name in settings.preload if name.lower() != NO_DEFAULTS]


def wants_defaults(settings: Settings) -> bool:
    return NO_DEFAULTS not in map(str.lower, settings.preload)


def shareable(settings: Settings) -> frozenset[str]:
    """The top-level packages that a zygote may import for a model."""
    own = (name.partition(".")[0] for name in named(settings))
    return frozenset((*own, *(PREFIXES if wants_defaults(settings) else ())))
