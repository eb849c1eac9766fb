"""Tensors to and from JSON values, as TensorFlow Serving writes them."""

import base64
import functools
import operator
import struct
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
    try:
        with np.errstate(over="raise"):
            if isinstance(value, np.ndarray):
                return value.astype(wanted.dtype, copy=False)
            shape, leaves, kinds = _flatten(value, wanted)
            return _of_leaves(leaves, kinds, wanted).reshape(shape)
    except (FloatingPointError, OverflowError, struct.error):
        raise _refusal(wanted, "a number out of range") from None


def to_json(name: str, tensor: NDArray[Any]) -> Any:
    if not tensor.dtype.hasobject and tensor.dtype.kind != "S":
        return tensor.tolist()
    strings = [_text(item, binary=name.endswith("_bytes")) for item in tensor.flat]
    return np.array(strings, object).reshape(tensor.shape).tolist()


def _of_leaves(leaves: list[Any], kinds: set[type], wanted: InputSpec) -> NDArray[Any]:
    if wanted.dtype.hasobject:
        return np.array([_bytes(leaf, wanted) for leaf in leaves], object)
    if wrong_kinds := kinds - ({bool} if wanted.dtype.kind == "b" else {int, float}):
        raise _refusal(wanted, min(_JSON_NAMES.get(kind, "a number") for kind in wrong_kinds))
    if wanted.dtype.kind in "iu" and float in kinds:
        if any(isinstance(leaf, float) and not leaf.is_integer() for leaf in leaves):
            raise _refusal(wanted, "a number that is not whole")
        leaves = list(map(int, leaves))
    if wanted.dtype.kind not in "fiu":
        return np.array(leaves, wanted.dtype)
    # struct is twice as fast as NumPy. It also checks a whole number's range, as NumPy 1 does not.
    code = "d" if wanted.dtype.kind == "f" else wanted.dtype.char
    return np.frombuffer(struct.pack(f"{len(leaves)}{code}", *leaves), code).astype(wanted.dtype)


def _flatten(value: Any, wanted: InputSpec) -> tuple[list[int], list[Any], set[type]]:
    """The shape, the values in order, and their types."""
    shape: list[int] = []
    level = [value]
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1:
            raise _refusal(wanted, "lists that differ in length")
        if len(shape) == MAX_DIMENSIONS:
            raise _refusal(wanted, f"lists nested more than {MAX_DIMENSIONS} deep")
        shape.append(len(level[0]))
        level = functools.reduce(operator.iadd, level, [])
    return shape, level, kinds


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
