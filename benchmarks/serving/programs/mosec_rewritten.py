"""mosec at its best: workers that only decode, before workers that run batches written by hand."""

import os
import runpy
from typing import Any

import mosec  # type: ignore[import-not-found]
import orjson

from benchmarks.serving.programs import MODEL

HANDLER = f"{MODEL}/code/inference.py"
GPUS = int(os.environ.get("GPUS", 0))


class Decode(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.input_fn = runpy.run_path(HANDLER)["input_fn"]

    def deserialize(self, body: bytes) -> Any:
        return body

    def forward(self, body: bytes) -> Any:
        decoded = self.input_fn(body, "")
        return decoded if isinstance(decoded, str) else decoded.numpy()


class Predict(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        import torch

        torch.set_grad_enabled(False)
        self.torch, self.device = torch, "cuda" if GPUS else "cpu"
        model = runpy.run_path(HANDLER)["model_fn"](MODEL)
        self.tokenizer, network = model if isinstance(model, tuple) else (None, model)
        self.network = network.to(self.device)

    def forward(self, inputs: list[Any]) -> Any:
        if self.tokenizer is None:
            pixels = [self.torch.from_numpy(each).to(self.device) for each in inputs]
            scores = self.network(self.torch.cat(pixels))
        else:
            tokens = self.tokenizer(inputs, padding=True, return_tensors="pt")
            scores = self.network(**tokens.to(self.device)).logits
        return list(scores.cpu().numpy()[:, None])

    def serialize(self, prediction: Any) -> bytes:
        return orjson.dumps(prediction, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    cores, server = len(os.sched_getaffinity(0)), mosec.Server()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    cards = visible if visible[0] else [str(number) for number in range(GPUS)]
    decode = mosec.Runtime(Decode, num=max(1, cores - GPUS))
    predict = mosec.Runtime(
        Predict,
        num=GPUS or cores,
        max_batch_size=32 if GPUS else int(os.environ["BATCH_SIZE"]),
        max_wait_time=int(os.environ["BATCH_DELAY_MS"]),
        env=[{"CUDA_VISIBLE_DEVICES": card} for card in cards[:GPUS]] or None,
    )
    server.register_runtime({"/invocations": [decode, predict]})
    server.run()
