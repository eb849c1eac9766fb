"""TensorFlow Serving's three methods, each from a parsed request to its reply."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.adapters.tensorflow import tensors
from sagedock_serving.adapters.tensorflow.signatures import (
    DEFAULT_SIGNATURE,
    Features,
    InputSpec,
    ModelSignature,
    SavedModel,
    SignatureMismatch,
    Tensors,
)
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.handling.handler import ModelCall, Steps

Document = dict[str, Any]
_MAX_CAUSE = 300
# Every example gets a copy of the context, so a small request could ask for any amount of memory.
_MAX_EXAMPLE_BYTES = 256 << 20


def predict(model: SavedModel, request: Document) -> Steps[Document]:
    signature = _signature(model, request)
    if ("instances" in request) == ("inputs" in request):
        raise HttpError(
            400,
            'Send either "instances" or "inputs". '
            'For "examples", use the method classify or regress (tfs-method).',
        )
    if "inputs" in request:
        outputs = yield from _run(signature, _named(request["inputs"], signature))
        columns = {name: tensors.to_json(name, tensor) for name, tensor in outputs.items()}
        return {"outputs": next(iter(columns.values())) if len(columns) == 1 else columns}
    outputs = yield from _run(signature, _columns(request, signature))
    return {"predictions": _rows(outputs)}


def classify(model: SavedModel, request: Document) -> Steps[Document]:
    outputs = yield from _run_examples(model, request, "classify")
    classes, scores = outputs.get("classes"), outputs.get("scores")
    shapes = {tensor.shape for tensor in (classes, scores) if tensor is not None}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
        raise _wrong_method("classify", '"classes" or "scores" for each example and class')
    labels = tensors.to_json("classes", np.full(shape, b"") if classes is None else classes)
    values: Any = (np.zeros(shape) if scores is None else scores).tolist()
    rows = zip(labels, values, strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}


def regress(model: SavedModel, request: Document) -> Steps[Document]:
    values = (yield from _run_examples(model, request, "regress")).get("outputs")
    if values is None or values.size != len(request["examples"]):
        raise _wrong_method("regress", 'one number in "outputs" for each example')
    return {"results": values.ravel().tolist()}


METHODS: dict[str, Callable[[SavedModel, Document], Steps[Document]]] = {
    "predict": predict,
    "classify": classify,
    "regress": regress,
}


def _signature(model: SavedModel, request: Document) -> ModelSignature:
    name = request.get("signature_name") or DEFAULT_SIGNATURE
    if not isinstance(name, str) or name not in model.signatures:
        raise HttpError(
            400,
            f"The model has no signature {excerpt(str(name))}. "
            f'Set "signature_name" to one of: {", ".join(model.signatures)}.',
        )
    return model.signatures[name]


def _nonempty_list(request: Document, key: str) -> list[Any]:
    items = request.get(key)
    if not isinstance(items, list) or not items:
        raise HttpError(400, f'The request has no {key}. Send at least one in the list "{key}".')
    return items


def _columns(request: Document, signature: ModelSignature) -> dict[str, Any]:
    """Each input's values in all the instances, which CSV and JSON Lines may give as one array."""
    instances, only = request["instances"], signature.only_input
    if only and isinstance(instances, np.ndarray):
        return {only.name: instances}
    instances = _nonempty_list(request, "instances")
    if only and dict not in map(type, instances):
        return {only.name: instances}
    rows = [_named(instance, signature) for instance in instances]
    return {name: [row[name] for row in rows] for name in signature.inputs}


def _named(value: Any, signature: ModelSignature) -> dict[str, Any]:
    if isinstance(value, dict) and value.keys() == signature.inputs.keys():
        return value
    if isinstance(value, dict) and not tensors.is_binary(value):
        found = f"names the inputs {excerpt(', '.join(value))}"
    elif only := signature.only_input:
        return {only.name: value}
    else:
        found = "names no inputs"
    raise HttpError(400, f"The request {found}. Send a JSON object with: {signature}.")


def _run(signature: ModelSignature, values: dict[str, Any]) -> Steps[Tensors]:
    feeds = {key: tensors.from_json(values[key], spec) for key, spec in signature.inputs.items()}
    for name, wanted in signature.inputs.items():
        if _contradicts(feeds[name].shape, wanted.shape):
            raise _misfit(signature, feeds, "its sizes differ")
    return (yield from _call(signature, feeds))


def _call(signature: ModelSignature, feeds: Tensors) -> Steps[Tensors]:
    try:
        outputs: Tensors = yield ModelCall(signature.predictor, feeds)
    except SignatureMismatch as error:
        cause = str(error).strip().partition("\n")[0][:_MAX_CAUSE]
        raise _misfit(signature, feeds, cause) from None
    return outputs


def _contradicts(shape: tuple[int, ...], wanted: tuple[int, ...] | None) -> bool:
    """Whether a shape of the declared rank differs from it beyond the batch size.

    Graphs often take another rank or batch size than they declare, and clients rely on it.
    """
    if wanted is None or len(shape) != len(wanted):
        return False
    return any(size not in (-1, sent) for sent, size in zip(shape[1:], wanted[1:], strict=True))


def _misfit(signature: ModelSignature, feeds: Tensors, cause: str) -> HttpError:
    sent = ", ".join(f"{name} of shape {list(tensor.shape)}" for name, tensor in feeds.items())
    return HttpError(400, f"The model refuses {sent} ({cause}). Send {signature}.")


def _rows(outputs: Tensors) -> Any:
    lengths = {tensor.shape[:1] for tensor in outputs.values()}
    if len(lengths) != 1 or () in lengths:
        raise HttpError(
            400, 'The outputs have no common first dimension. Send "inputs", not "instances".'
        )
    columns = [tensors.to_json(name, tensor) for name, tensor in outputs.items()]
    if len(columns) == 1:
        return columns[0]
    return [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _run_examples(model: SavedModel, request: Document, method: str) -> Steps[Tensors]:
    signature = _signature(model, request)
    only = signature.only_input
    if only is None or not only.dtype.hasobject:
        raise _wrong_method(method, "one input of serialized examples")
    examples = _nonempty_list(request, "examples")
    # Protocol buffers merge when joined, and the later of two features with one name wins.
    context = model.serialize_example(_features(request.get("context", {})))
    if len(context) * len(examples) > _MAX_EXAMPLE_BYTES:
        raise HttpError(
            413,
            f"With their context, the examples exceed {_MAX_EXAMPLE_BYTES >> 20} MiB. Send fewer.",
        )
    serialized = [context + model.serialize_example(_features(each)) for each in examples]
    return (yield from _call(signature, {only.name: np.array(serialized, object)}))


def _features(example: Any) -> Features:
    if not isinstance(example, dict):
        raise HttpError(400, "Send each example, and the context, as an object of features.")
    return {name: _feature(name, value) for name, value in example.items()}


def _feature(name: str, value: Any) -> NDArray[Any]:
    values = value if isinstance(value, list) else [value]
    kinds = set(map(type, values))
    dtype = "object" if kinds & {str, dict} else "int64" if kinds == {int} else "float32"
    return tensors.from_json(values, InputSpec(excerpt(name), np.dtype(dtype), (-1,))).ravel()


def _wrong_method(method: str, need: str) -> HttpError:
    return HttpError(
        400, f'To {method}, a signature needs {need}. Use predict, or another "signature_name".'
    )
