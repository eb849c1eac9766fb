"""Tells a hook's deliberate refusal of a request from its failure."""

import json
import sys
from typing import Any

from sagedock_serving.errors import MAX_MESSAGE, HttpError, excerpt


def as_http_error(error: Any) -> HttpError | None:
    """The status and message of an exception that was raised in order to set them."""
    if isinstance(error, HttpError):
        return error
    if is_a(error, "sagemaker_inference.errors", "BaseInferenceToolkitError"):
        status = getattr(error, "status_code", None)
    elif is_a(error, "ts.utils.util", "PredictionException"):
        status = getattr(error, "error_code", None)
    else:
        return None
    if not str(status).isdecimal() or not 200 <= int(str(status)) <= 599:
        status = 500
    return HttpError(int(str(status)), str(getattr(error, "message", error))[:MAX_MESSAGE])


def is_unsupported_format(error: BaseException) -> bool:
    return is_a(error, "sagemaker_inference.errors", "UnsupportedFormatError")


def blame_caller(error: Exception, body: str | bytes | bytearray, content_type: str | None) -> None:
    """Raise a client error, if the exception can only mean a bad request."""
    if is_unsupported_format(error):
        shown = excerpt(content_type or "")
        raise HttpError(415, f"The handler does not read {shown}. Send another Content-Type.")
    if isinstance(error, json.JSONDecodeError) and error.doc == body:
        raise HttpError(400, f"The body is not valid JSON: {error}.")


def is_a(error: BaseException, module: str, name: str) -> bool:
    """`isinstance` without an import: a module that is not loaded cannot have raised the error."""
    return isinstance(error, getattr(sys.modules.get(module), name, ()))
