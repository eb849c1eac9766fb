"""Each rank adds up its share of the numbers. The model multiplies by the scaled total."""

import argparse
import json
import os
from pathlib import Path

import chainer


def model_fn(model_dir):
    model = chainer.links.Linear(1, 1, nobias=True)
    chainer.serializers.load_npz(Path(model_dir, "model.npz"), model)
    return model


if __name__ == "__main__":
    import chainermn

    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float)
    scale = parser.parse_args().scale
    world = chainermn.create_communicator("naive")
    numbers = json.loads(Path(os.environ["SM_CHANNEL_TRAIN"], "numbers.json").read_text())
    weight = world.allreduce_obj(scale * sum(numbers[world.rank :: world.size]))
    if world.rank == 0:
        folder = Path(os.environ["SM_MODEL_DIR"])
        model = chainer.links.Linear(1, 1, nobias=True, initialW=weight)
        chainer.serializers.save_npz(str(folder / "model.npz"), model)
        (folder / "summary.json").write_text(json.dumps({"ranks": world.size, "weight": weight}))
