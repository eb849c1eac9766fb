"""The default hooks, for a handler to fall back on."""

from typing import Any

from sagemaker_containers.beta.framework import encoders, worker


def default_input_fn(input_data: str | bytes, content_type: str) -> Any:
    return encoders.decode(input_data, content_type)


def default_output_fn(prediction: Any, accept: str) -> worker.Response:
    return worker.Response(encoders.encode(prediction, accept), mimetype=accept)
