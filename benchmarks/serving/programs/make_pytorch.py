"""Writes small PyTorch models, and requests with the answers that plain torch gives, to /out."""

import json

import torch

from benchmarks.serving.programs.case_files import JSON, digits, write_cases, write_code
from benchmarks.serving.programs.handlers import small

# For an endpoint with 500 models, and some more to load on it.
STORE_SIZE = 505
VISION_STORE_SIZE = 11


def write_small(name: str, seed: int, count: int, imports: str = "") -> None:
    torch.manual_seed(seed)
    network = small.network().eval()
    torch.save(network.state_dict(), write_code(name, small, imports) / "model.pth")
    images = digits(count, (1, 1, 28, 28))
    answers = [network(torch.tensor(image)).tolist() for image in images]
    write_cases(name, JSON, [json.dumps(image).encode() for image in images], answers)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    write_small("small", seed=0, count=16)
    for number in range(STORE_SIZE):
        write_small(f"store/{number}", number, count=2)
    for number in range(VISION_STORE_SIZE):
        write_small(f"vision/{number}", number, count=2, imports="import cv2, torchvision\n")
