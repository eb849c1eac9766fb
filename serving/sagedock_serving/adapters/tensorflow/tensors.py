"""Tensors to and from JSON values, as TensorFlow Serving writes them."""

import base64
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.adapters.tensorflow.signatures import InputSpec
from sagedock_serving.codecs.json_codec import MAX_DIMENSIONS
from sagedock_serving.errors import HttpError

_JSON_NAMES = {str: "a string", dict: "an object", bool: "true or false", type(None): "null"}


def is_binary(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def from_json(value: Any, wanted: InputSpec) -> NDArray[Any]:
    """A strictly read tensor. NumPy would take "1" for a number, null for NaN and 1.5 for 1."""
    shape, leaves = _flatten(value, wanted)
    if wanted.dtype.hasobject:
        return np.array([_bytes(leaf, wanted) for leaf in leaves], object).reshape(shape)
    kinds = set(map(type, leaves))
    if wrong_kinds := kinds - ({bool} if wanted.dtype.kind == "b" else {int, float}):
        raise _refusal(wanted, min(_JSON_NAMES.get(kind, "a number") for kind in wrong_kinds))
    if wanted.dtype.kind in "iu" and float in kinds:
        if any(isinstance(leaf, float) and not leaf.is_integer() for leaf in leaves):
            raise _refusal(wanted, "a number that is not whole")
        leaves = list(map(int, leaves))
    try:
        with np.errstate(over="raise"):
            return np.array(leaves, wanted.dtype).reshape(shape)
    except (FloatingPointError, OverflowError):
        raise _refusal(wanted, "a number out of range") from None


def to_json(name: str, tensor: NDArray[Any]) -> Any:
    if not tensor.dtype.hasobject and tensor.dtype.kind != "S":
        return tensor.tolist()
    strings = [_text(item, binary=name.endswith("_bytes")) for item in tensor.flat]
    return np.array(strings, object).reshape(tensor.shape).tolist()


def _flatten(value: Any, wanted: InputSpec) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    level = [value]
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1:
            raise _refusal(wanted, "lists that differ in length")
        if len(shape) == MAX_DIMENSIONS:
            raise _refusal(wanted, f"lists nested more than {MAX_DIMENSIONS} deep")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return shape, level


def _bytes(leaf: Any, wanted: InputSpec) -> bytes:
    try:
        if isinstance(leaf, str):
            return leaf.encode()
        if is_binary(leaf):
            text = "".join(str.split(leaf["b64"]))
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except (ValueError, TypeError):
        raise _refusal(wanted, "invalid Unicode or base64") from None
    raise _refusal(wanted, _JSON_NAMES.get(type(leaf), "a number"))


def _text(item: bytes, binary: bool) -> str | dict[str, str]:
    if not binary:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(item).decode()}


def _refusal(wanted: InputSpec, found: str) -> HttpError:
    return HttpError(400, f"The request has {found}. Send what the model takes: {wanted}.")
