"""Fetches the model that HF_MODEL_ID names from Hugging Face's Hub.

The download runs as a program of its own, since its threads would keep a worker from sharing
weights, and since what it prints must not show the token.
"""

import glob
import os
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command
from sagedock_contract.secrets import without_credentials
from sagedock_contract.settings import read_bool
from sagedock_serving.errors import describe

# A model's folder is on the import path, and may hold graphs that `optimize` has exported.
_CODE = ("*.py", "*.pyc", "*.so", "sagedock-optimized/*")
_UNWANTED = (
    # For other frameworks.
    *("*.h5", "*.msgpack", "*.ot", "*.tflite", "*.gguf", "*.ckpt", "*.neuron", "*.tar.gz"),
    *("*onnx*", "*openvino*", "*.mlmodel", "coreml/*", "original/*"),
    # What a `Trainer` pushes beside its model.
    *(".*", "runs/*", "checkpoint-*/*", "last-checkpoint/*"),
)
_PICKLED_WEIGHTS = ("pytorch_model*", "adapter_model.bin")


def trusts_remote_code() -> bool:
    return read_bool("HF_TRUST_REMOTE_CODE", False)


def token_variables() -> dict[str, str]:
    """The token, under the name that Hugging Face's libraries read. Logging in would store it."""
    token = os.environ.get("HF_API_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError("HF_API_TOKEN holds a character that no token has. Copy it again.")
    return {"HF_TOKEN": token} if token else {}


def fetch(model: str, folder: Path) -> None:
    """Fill an empty folder with links to the model's files, in the Hub's cache or beside it."""
    variables = os.environ | token_variables() | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = [*module_command(__name__, sys.executable), model, str(folder)]
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        cause = ended.stderr.strip().rpartition("\n")[2] or f"Exit code {ended.returncode}"
        if token := variables.get("HF_TOKEN"):
            cause = cause.replace(token, "****")
        raise UserError(
            f"Cannot download {model!r} from the Hub. {without_credentials(cause).rstrip('.')}. "
            "Check HF_MODEL_ID, HF_MODEL_REVISION and the network. A private or gated model "
            "needs HF_API_TOKEN."
        )


def wanted(files: list[str], with_code: bool) -> list[str]:
    """The files that PyTorch needs. Of a folder's weights, safetensors are preferred."""
    unwanted = _UNWANTED if with_code else _UNWANTED + _CODE
    kept = [name for name in files if not _matches(name, unwanted)]
    have_safe = {Path(name).parent for name in kept if name.endswith(".safetensors")}
    return [
        name
        for name in kept
        if not (Path(name).parent in have_safe and _matches(Path(name).name, _PICKLED_WEIGHTS))
    ]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _download(model: str, folder: Path) -> None:

    import huggingface_hub
    from huggingface_hub import constants

    revision = os.environ.get("HF_MODEL_REVISION", "").strip() or None
    with_code = trusts_remote_code()
    try:
        info = huggingface_hub.model_info(model, revision=revision, timeout=30)
    except Exception as error:
        # The cache stands in for a Hub that is out of reach, but not for one that refuses.
        if getattr(getattr(error, "response", None), "status_code", 500) < 500:
            raise
        optional = [*_UNWANTED, *_CODE, *(f"*{name}" for name in _PICKLED_WEIGHTS)]
        try:
            snapshot = Path(
                huggingface_hub.snapshot_download(
                    model, revision=revision, local_files_only=True, ignore_patterns=optional
                )
            )
        except OSError:
            raise error from None
        cached = (path for path in snapshot.rglob("*") if path.is_file())
        names = wanted([str(path.relative_to(snapshot)) for path in cached], with_code)
    else:
        names = wanted([each.rfilename for each in info.siblings or ()], with_code)
        cache = Path(constants.HF_HUB_CACHE)
        nearest = next(place for place in (cache, *cache.parents) if os.path.exists(place))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            cache = folder.with_name(f"{folder.name}-cache")
        patterns = list(map(glob.escape, names))
        snapshot = Path(
            huggingface_hub.snapshot_download(
                model, revision=revision, cache_dir=cache, allow_patterns=patterns
            )
        )
    for name in names:
        link = folder / name
        if not link.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"It lists the file {name!r}, which is outside the model")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((snapshot / name).resolve(strict=True))


if __name__ == "__main__":
    try:
        _download(sys.argv[1], Path(sys.argv[2]))
    except Exception as failure:
        sys.exit(describe(failure))
