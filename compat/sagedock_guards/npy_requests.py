"""Keeps the decoders of AWS's toolkits from running a pickle that a caller sent as NPY."""

import io
from typing import Any

import numpy as np

from sagedock_contract.media_types import NPY
from sagedock_contract.settings import read_bool

_ALLOW = "SAGEDOCK_ALLOW_PICKLED_REQUESTS"
# Each module's reader, and the table that its `decode` uses. Neither toolkit has a public switch,
# so they are replaced until the toolkits stop loading pickles.
_NAMES = {
    "sagemaker_inference.decoder": ("_npy_to_numpy", "_decoder_map"),
    "sagemaker_training.encoders": ("npy_to_numpy", "_decoders_map"),
}


def guard(module: Any) -> None:
    reader, table = _NAMES[module.__name__]
    setattr(module, reader, npy_to_numpy)
    getattr(module, table)[NPY] = npy_to_numpy


def npy_to_numpy(npy_array: bytes) -> Any:
    allowed = read_bool(_ALLOW, False)
    try:
        return np.load(io.BytesIO(npy_array), allow_pickle=allowed)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
    from sagemaker_inference.errors import GenericInferenceToolkitError

    raise GenericInferenceToolkitError(
        400,
        "The body is not an NPY array of numbers or strings, and a pickle could run its sender's "
        f"code. Send such an array, or set {_ALLOW}=true if you trust every caller.",
    )
