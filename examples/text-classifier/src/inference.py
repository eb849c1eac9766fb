"""Answers each line of {"text": ...} with a line of {"label": ..., "score": ...}."""

import json
from typing import Any

import torch
from sagemaker_inference.errors import GenericInferenceToolkitError
from transformers import AutoModelForSequenceClassification, AutoTokenizer

# A text whose best score is lower than this is left for a person to sort.
THRESHOLD = 0.0
BATCH_SIZE = 32


def model_fn(model_dir: str) -> tuple[Any, Any]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = AutoModelForSequenceClassification.from_pretrained(model_dir)
    return AutoTokenizer.from_pretrained(model_dir), network.to(device).eval()


def input_fn(body: str | bytes, content_type: str) -> list[str]:
    try:
        return [str(json.loads(line)["text"]) for line in body.splitlines() if line.strip()]
    except (ValueError, KeyError, TypeError):
        raise GenericInferenceToolkitError(400, 'Send {"text": "..."} on each line.') from None


def predict_fn(texts: list[str], model: tuple[Any, Any]) -> list[dict[str, object]]:
    tokenizer, network = model
    answers = []
    for start in range(0, len(texts), BATCH_SIZE):
        batch = texts[start : start + BATCH_SIZE]
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            best = network(**inputs.to(network.device)).logits.softmax(dim=1).max(dim=1)
        for score, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            label = network.config.id2label[index] if score >= THRESHOLD else "unsure"
            answers.append({"label": label, "score": round(score, 3)})
    return answers


def output_fn(answers: list[dict[str, object]], accept: str) -> tuple[str, str]:
    return "".join(json.dumps(answer) + "\n" for answer in answers), "application/jsonlines"
