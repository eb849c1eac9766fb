"""Continues {"prompt": ...}, and sends the text piece by piece as the model writes it."""

import json
from collections.abc import Iterator
from typing import Any

import torch
from sagemaker_inference.errors import GenericInferenceToolkitError
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
MOST_TOKENS = 256


def model_fn(model_dir: str) -> tuple[Any, Any]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(NAME, truncation_side="left")
    return tokenizer, AutoModelForCausalLM.from_pretrained(NAME).to(device).eval()


def input_fn(body: str | bytes, content_type: str) -> tuple[str, int]:
    try:
        request = json.loads(body)
        return str(request["prompt"]), min(int(request.get("tokens", 30)), MOST_TOKENS)
    except (ValueError, KeyError, TypeError):
        raise GenericInferenceToolkitError(400, 'Send {"prompt": "...", "tokens": 30}.') from None


def predict_fn(request: tuple[str, int], model: tuple[Any, Any]) -> Iterator[str]:
    """A generator, so the work stops as soon as the caller leaves."""
    (prompt, count), (tokenizer, network) = request, model
    room = network.config.n_positions - MOST_TOKENS
    tokens = tokenizer.encode(prompt or tokenizer.bos_token, truncation=True, max_length=room)
    past, unsent = None, []
    for _ in range(count):
        with torch.inference_mode():
            step = network(torch.tensor([tokens], device=network.device), past_key_values=past)
        past, tokens = step.past_key_values, [int(step.logits[0, -1].argmax())]
        if tokens == [tokenizer.eos_token_id]:
            return
        unsent += tokens
        # One character may take several tokens.
        if not (text := tokenizer.decode(unsent)).endswith("\N{REPLACEMENT CHARACTER}"):
            unsent = []
            yield text


def output_fn(pieces: Iterator[str], accept: str) -> tuple[Iterator[str], str]:
    return pieces, "text/plain; charset=utf-8"
