"""A transformers classifier on {"text": ...}, as it is usually written for a GPU."""

import json
from typing import Any

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def model_fn(model_dir: str) -> Any:
    network = AutoModelForSequenceClassification.from_pretrained(model_dir)
    return AutoTokenizer.from_pretrained(model_dir), network.to(DEVICE).eval()


def input_fn(body: str | bytes, content_type: str) -> Any:
    return json.loads(body)["text"]


def predict_fn(text: str, model: Any) -> Any:
    tokenizer, network = model
    with torch.inference_mode():
        return network(**tokenizer(text, return_tensors="pt").to(DEVICE)).logits.cpu()
