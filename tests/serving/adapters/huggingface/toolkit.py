"""Gives requests to the real toolkit's handler, through its server's own Python half.

It reads [folder, task, requests] for each model, and prints each reply's status, type and body.
Bodies travel as Latin-1.
"""

import contextlib
import io
import json
import os
import struct
import sys

import transformers.file_utils

# The toolkit imports this, which transformers 5 has dropped with TensorFlow.
transformers.file_utils.is_tf_available = lambda: False

from mms.service import Service  # noqa: E402

from sagemaker_huggingface_inference_toolkit import handler_service  # noqa: E402


def ask(service, body, content_type, accept):
    headers = {"Content-Type": content_type, "Accept": accept or "*/*"}
    value = bytearray(body, "latin-1")
    request = {
        "requestId": b"1",
        "parameters": [{"name": "body", "contentType": content_type, "value": value}],
        "headers": [{"name": k.encode(), "value": v.encode()} for k, v in headers.items()],
    }
    frame = io.BytesIO(service.predict([request]))

    def number():
        return struct.unpack("!i", frame.read(4))[0]

    def text():
        return frame.read(number()).decode("latin-1")

    status, message, _, kind, _, _ = number(), text(), text(), text(), number(), text()
    for _ in range(2 * number()):
        text()
    return status, kind, text() if status == 200 else message


def replies(folder, task, requests):
    os.environ.pop("HF_TASK", None)
    os.environ.update({"HF_TASK": task} if task else {})
    handler = handler_service.HuggingFaceHandlerService()
    service = Service("model", folder, None, handler.handle, None, 1)
    handler.initialize(service.context)
    sys.path.remove(os.path.join(folder, "code"))
    sys.modules.pop("inference", None)
    return [ask(service, *request) for request in requests]


with contextlib.redirect_stdout(sys.stderr):
    answers = [replies(*model) for model in json.load(sys.stdin)]
print(json.dumps(answers))
