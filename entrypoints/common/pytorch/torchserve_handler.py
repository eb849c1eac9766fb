"""Lets TorchServe, which knows nothing of model_fn, run code/inference.py."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from sagemaker_inference.errors import BaseInferenceToolkitError


class Handler:
    def initialize(self, context: Any) -> None:
        model_dir = context.system_properties["model_dir"]
        sys.path.insert(0, str(Path(model_dir, "code")))
        self.hooks = importlib.import_module("inference")
        self.model = self.hooks.model_fn(model_dir, context)

    def handle(self, batch: list[dict[str, Any]], context: Any) -> list[str | bytes]:
        return [self._answer(request, index, context) for index, request in enumerate(batch)]

    def _answer(self, request: dict[str, Any], index: int, context: Any) -> str | bytes:
        headers = {
            name.lower(): text for name, text in context.get_all_request_header(index).items()
        }
        body = request.get("body", request.get("data", b""))
        if not isinstance(body, str | bytes | bytearray):
            body = json.dumps(body)  # TorchServe parses JSON unless it is configured not to.
        answer: str | bytes
        try:
            data = self.hooks.input_fn(body, headers.get("content-type", ""))
            prediction = self.hooks.predict_fn(data, self.model)
            answer, content_type = self.hooks.output_fn(prediction, headers.get("accept", ""))
        except BaseInferenceToolkitError as error:
            context.set_response_status(error.status_code, error.phrase, index)
            answer, content_type = error.message, "text/plain; charset=utf-8"
        context.set_response_content_type(index, content_type)
        return answer
