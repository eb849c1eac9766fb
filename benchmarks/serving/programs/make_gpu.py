"""Writes ResNet-50 and BERT-base with seeded weights, downloading nothing. Run it on the CPU.

With REHEARSAL set, the networks are smaller.
"""

import io
import json
import os

import numpy as np
import tokenizers  # type: ignore[import-not-found]
import torch
import transformers
from PIL import Image
from torchvision import models

from benchmarks.serving.programs.case_files import JSON, calibrated, write_cases, write_code
from benchmarks.serving.programs.handlers import pictures, sentences

IS_REHEARSAL = bool(os.environ.get("REHEARSAL"))
CASES, MORE_MODELS = 16, 2
RANDOM = np.random.default_rng(0)


def jpeg() -> bytes:
    """Patches of colour with grain, which take about as many bytes as a photograph."""
    patches = RANDOM.integers(0, 256, (*RANDOM.integers(2, 30, 2), 3), np.uint8)
    smooth = np.array(Image.fromarray(patches).resize((500, 375)))
    pixels = (smooth + RANDOM.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=90)
    return stream.getvalue()


def write_pictures(name: str) -> None:
    kind, bodies = "resnet18" if IS_REHEARSAL else "resnet50", [jpeg() for _ in range(CASES)]
    network = models.get_model(kind, zero_init_residual=True)
    # Untrained branches at full strength would magnify the rounding of TF32, which cuDNN uses.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.clamp_(min=0.1)
    inputs = torch.cat([pictures.input_fn(body, "") for body in bodies])
    answers = calibrated(network, inputs)(inputs)[:, None]
    saved = {"name": kind, "weights": network.state_dict()}
    torch.save(saved, write_code(name, pictures) / "model.pth")
    write_cases(name, "image/jpeg", bodies, answers.tolist(), 0.01 * answers.abs().max().item())


def write_text(name: str) -> None:
    """Sentences of 12 to 60 words."""
    folder = write_code(name, sentences)
    config = transformers.BertConfig(num_labels=8, num_hidden_layers=2 if IS_REHEARSAL else 12)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"word{n}" for n in range(30000))]
    pieces = tokenizers.BertWordPieceTokenizer({word: n for n, word in enumerate(words)})
    pieces.save(str(folder / "tokenizer.json"))
    model = sentences.model_fn(str(folder))
    texts = [" ".join(RANDOM.choice(words[5:], int(n))) for n in np.linspace(12, 60, CASES)]
    answers = [sentences.predict_fn(each, model).tolist() for each in texts]
    write_cases(name, JSON, [json.dumps({"text": each}).encode() for each in texts], answers, 1e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    write_text("text")
    for number in range(1 + MORE_MODELS):
        write_pictures(f"pictures/{number}")
