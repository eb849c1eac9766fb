"""Saves one of timm's pretrained models. Fine-tuning would go between the load and the save."""

import argparse
import os
from pathlib import Path

import timm
import torch


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--model-dir", type=Path, default=os.environ.get("SM_MODEL_DIR"))
    args = parser.parse_args()

    network = timm.create_model(args.model, pretrained=True)
    torch.save({"name": args.model, "weights": network.state_dict()}, args.model_dir / "model.pth")


if __name__ == "__main__":
    main()
