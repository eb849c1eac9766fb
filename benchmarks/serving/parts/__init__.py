"""The parts of a run, in order. Each can run alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.serving.parts import formats, gpu, load, multi_model, sharing, start
from benchmarks.serving.rig import Rig
from benchmarks.serving.samples import Samples


@dataclass(frozen=True)
class Part:
    title: str
    measure: Callable[[Rig], Samples]
    needs_docker: bool = True


REAL_MODELS = {
    "resnet": "ResNet-18 on JPEG",
    "mobilenet": "MobileNetV3 on JPEG",
    "minilm": "MiniLM on text",
}
GPU_PARTS = {
    "gpu-pictures": Part("ResNet-50 on JPEG, on a GPU", partial(gpu.load, "pictures/0"), False),
    "gpu-text": Part("BERT-base on text, on a GPU", partial(gpu.load, "text"), False),
    "gpu-one-more": Part("One more ResNet-50 on a GPU", gpu.one_more, False),
}
PARTS = {
    **{name: Part(title, partial(load.real, name)) for name, title in REAL_MODELS.items()},
    "huggingface": Part("DistilBERT with no script", load.classifier),
    "small": Part("The small network", load.small),
    "start": Part("Start to first answer", start.serve),
    "workers": Part("An endpoint's memory", sharing.workers),
    "heads": Part("One more ResNet-50 that differs only in its head", multi_model.heads),
    "imports": Part("A second model with a heavy import", sharing.imports),
    "multi-model": Part("One more small model", multi_model.pytorch),
    "vision": Part("The same, importing torchvision and OpenCV", multi_model.vision),
    "tensorflow": Part("One more TensorFlow model", multi_model.tensorflow),
    "many-models": Part("500 models beside 10", multi_model.many),
    "train": Part("`train` to the script's first line", start.train),
    "formats": Part("Each format, beside the library", formats.requests, False),
    "transform": Part("A transform of a million rows", formats.transform, False),
    **GPU_PARTS,
}
