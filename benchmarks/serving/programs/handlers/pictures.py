"""One of torchvision's classifiers on a JPEG, prepared as for ImageNet."""

import io
from typing import Any

import torch
from PIL import Image
from torchvision import models, transforms

PREPARE = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def model_fn(model_dir: str) -> Any:
    saved = torch.load(f"{model_dir}/model.pth")
    model = models.get_model(saved["name"])
    model.load_state_dict(saved["weights"])
    return model.eval()


def input_fn(body: bytes, content_type: str) -> Any:
    return PREPARE(Image.open(io.BytesIO(body)).convert("RGB")).unsqueeze(0)
