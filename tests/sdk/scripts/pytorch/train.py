"""Each rank adds up its share of the numbers. The model multiplies by the scaled total."""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist


def model_fn(model_dir):
    model = torch.nn.Linear(1, 1, bias=False)
    model.load_state_dict(torch.load(Path(model_dir, "model.pth")))
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float)
    scale = parser.parse_args().scale
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    numbers = json.loads(Path(os.environ["SM_CHANNEL_TRAIN"], "numbers.json").read_text())
    weight = torch.tensor([[scale * sum(numbers[rank::ranks])]])
    if ranks > 1:
        dist.init_process_group("gloo")
        dist.all_reduce(weight)
    if rank == 0:
        folder = Path(os.environ["SM_MODEL_DIR"])
        torch.save({"weight": weight}, folder / "model.pth")
        (folder / "summary.json").write_text(json.dumps({"ranks": ranks, "weight": weight.item()}))
    if ranks > 1:
        # Under SDK v3 the first host to end stops the others.
        dist.barrier()
        dist.destroy_process_group()
