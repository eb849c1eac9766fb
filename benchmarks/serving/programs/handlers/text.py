"""A transformers classifier on {"text": ...}."""

import json
from typing import Any

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
)


def model_fn(model_dir: str) -> Any:
    network = AutoModelForSequenceClassification.from_pretrained(model_dir)
    return AutoTokenizer.from_pretrained(model_dir), network.eval()


def input_fn(body: str | bytes, content_type: str) -> Any:
    return json.loads(body)["text"]


def predict_fn(text: str, model: Any) -> Any:
    tokenizer, network = model
    with torch.inference_mode():
        return network(**tokenizer(text, return_tensors="pt")).logits
