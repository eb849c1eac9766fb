"""The handler. It becomes the artifact's code/inference.py, beside the program's model.py.

The server calls model_fn once, and the other three in turn for each request.
"""

from pathlib import Path
from typing import Any

import torch

from common.payloads import Prediction, Request
from model import Classifier, load


def model_fn(model_dir: str, context: Any = None) -> Classifier:
    model = load(Path(model_dir))
    if torch.cuda.is_available():
        model.cuda(context.system_properties.get("gpu_id") if context else None)
    return model


def input_fn(body: str | bytes, content_type: str) -> Request:
    return Request(body, content_type)


def predict_fn(request: Request, model: Classifier) -> Prediction:
    scores = model.score(request.images(model.shape))
    return Prediction(scores.softmax(dim=1).numpy(), model.classes)


def output_fn(prediction: Prediction, accept: str) -> tuple[str | bytes, str]:
    return prediction.encode(accept)
