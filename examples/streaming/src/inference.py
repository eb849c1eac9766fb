"""Continues {"prompt": ...}, and sends the text piece by piece as the model writes it."""

from collections.abc import Iterator
from typing import Any

import torch

MOST_TOKENS = 256


def predict_fn(request: dict[str, Any], pipeline: Any) -> Iterator[str]:
    """A generator, so the work stops as soon as the caller leaves."""
    tokenizer, network = pipeline.tokenizer, pipeline.model
    room = network.config.n_positions - MOST_TOKENS
    tokens = tokenizer.encode(request["prompt"] or tokenizer.bos_token)[-room:]
    past, unsent = None, []
    for _ in range(min(int(request.get("tokens", 30)), MOST_TOKENS)):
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
