"""Writes the larger models, and requests with the answers that plain torch gives, to /out."""

import io
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib  # type: ignore[import-not-found]
import numpy as np
import timm  # type: ignore[import-not-found]
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images  # type: ignore[import-not-found]
from sklearn.ensemble import RandomForestRegressor  # type: ignore[import-not-found]
from torchvision import models

from benchmarks.serving.programs import case_files
from benchmarks.serving.programs.case_files import JSON, OUT, write_cases, write_code
from benchmarks.serving.programs.handlers import forest, pictures, text, wide

HEADS = 6
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REQUIREMENTS = Path(__file__).parents[1] / "libraries.txt"
SENTENCE = (
    "the parcel that I ordered last week has still not come and nobody answers when I ring so "
    "please tell me where it is or else give me back what I paid for it before the month ends"
)
# So that a load's time can be told from that of its model_fn.
TIMED = """
import time
untimed = model_fn
def model_fn(model_dir):
    started = time.perf_counter()
    model = untimed(model_dir)
    print("model_fn took", time.perf_counter() - started)
    return model
"""


def photographs(count: int) -> Iterator[bytes]:
    """Different crops of scikit-learn's two sample pictures, at ImageNet's commonest size."""
    images = load_sample_images().images
    for index in range(count):
        top, left = 7 * (index // 2), 20 * (index // 2)
        stream = io.BytesIO()
        crop = images[index % 2][top : top + 375, left : left + 500]
        Image.fromarray(crop).save(stream, "JPEG", quality=90)
        yield stream.getvalue()


def calibrated(network: Any) -> Any:
    inputs = torch.cat([pictures.input_fn(body, "") for body in photographs(16)])
    return case_files.calibrated(network, inputs)


def write_classifier(name: str, kind: str, network: Any, count: int, after: str = "") -> None:
    folder = write_code(name, pictures, after=after)
    torch.save({"name": kind, "weights": network.state_dict()}, folder / "model.pth")
    bodies = list(photographs(count))
    answers = [network(pictures.input_fn(body, "")).tolist() for body in bodies]
    write_cases(name, "image/jpeg", bodies, answers)


def write_text(name: str, after: str = "") -> Any:
    """Sentences of 12 to 27 words."""
    folder = write_code(name, text, after=after)
    torch.manual_seed(0)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=8)
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    model = text.model_fn(str(folder))
    texts = [" ".join(SENTENCE.split()[number // 2 :][: 12 + number]) for number in range(16)]
    answers = [text.predict_fn(each, model).tolist() for each in texts]
    write_cases(name, JSON, [json.dumps({"text": each}).encode() for each in texts], answers)
    return model


def write_rows(name: str, predict: Any) -> None:
    rows = [[[1.0, 0.0, 0.0, 0.5]], [[0.0, 1.0, 1.0, 0.0]]]
    answers = [predict(torch.tensor(each)).tolist() for each in rows]
    write_cases(name, JSON, [json.dumps(each).encode() for each in rows], answers)


def write_served() -> None:
    """Each also as ONNX, as one would convert it by hand."""
    for name, kind in (("resnet", "resnet18"), ("mobilenet", "mobilenet_v3_large")):
        network = calibrated(models.get_model(kind))
        write_classifier(name, kind, network, 16)
        torch.onnx.export(network, (torch.rand(1, 3, 224, 224),), OUT / name / "model/by-hand.onnx")
    tokenizer, network = write_text("minilm")
    inputs = dict(tokenizer(SENTENCE, return_tensors="pt"))
    lengths = {name: {1: torch.export.Dim.AUTO} for name in inputs}
    converted = OUT / "minilm/model/by-hand.onnx"
    torch.onnx.export(network, (), converted, kwargs=inputs, dynamic_shapes=lengths)


def write_shared() -> None:
    network = calibrated(models.resnet50())
    for number in range(HEADS):
        network.fc.reset_parameters()
        write_classifier(f"heads/{number}", "resnet50", network, 2)
    network = wide.network()
    torch.save(network.state_dict(), write_code("wide", wide) / "model.pth")
    write_rows("wide", network)


def write_importers() -> None:
    random = np.random.default_rng(0)
    table = random.random((200, 4))
    trees = RandomForestRegressor(20, random_state=0).fit(table, table[:, 0])
    joblib.dump(trees, write_code("imports/scikit-learn", forest, after=TIMED) / "model.joblib")
    write_rows("imports/scikit-learn", trees.predict)
    network = calibrated(timm.create_model("resnet18"))
    write_classifier("imports/timm", "resnet18", network, 2, TIMED)
    script = OUT / "imports/timm/model/code/inference.py"
    source = script.read_text().replace("import torch\n", "import timm\nimport torch\n")
    script.write_text(source.replace("models.get_model", "timm.create_model"))
    write_text("imports/transformers", TIMED)
    for name in ("timm", "transformers"):
        shutil.copy(REQUIREMENTS, OUT / "imports" / name / "model/code/requirements.txt")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    write_served()
    write_shared()
    write_importers()
