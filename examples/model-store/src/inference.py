"""Names what a picture shows, among ImageNet's classes."""

import io
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from sagemaker_inference.errors import GenericInferenceToolkitError
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

CLASSES = ImageNetInfo()


def model_fn(model_dir: str) -> tuple[str, Any, Any]:
    saved = torch.load(Path(model_dir, "model.pth"), map_location="cpu")
    network = timm.create_model(saved["name"])
    network.load_state_dict(saved["weights"])
    return saved["name"], create_transform(**resolve_model_data_config(network)), network.eval()


def input_fn(body: bytes, content_type: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(body)).convert("RGB")
    except (OSError, TypeError):
        raise GenericInferenceToolkitError(400, "Send a PNG or JPEG picture.") from None


def predict_fn(picture: Image.Image, model: tuple[str, Any, Any]) -> dict[str, object]:
    name, prepare, network = model
    with torch.inference_mode():
        score, index = network(prepare(picture)[None])[0].softmax(dim=0).max(dim=0)
    label = CLASSES.index_to_description(int(index))
    return {"model": name, "label": label, "score": round(float(score), 3)}
