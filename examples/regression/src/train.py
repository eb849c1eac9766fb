"""Fits a small network to CSV rows whose last column is the target."""

import argparse
import os
from pathlib import Path

import torch
from model import make_network, read_rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=500)
    parser.add_argument("--learning-rate", type=float, default=0.02)
    parser.add_argument("--train", type=Path, default=os.environ.get("SM_CHANNEL_TRAIN"))
    parser.add_argument("--model-dir", type=Path, default=os.environ.get("SM_MODEL_DIR"))
    args = parser.parse_args()

    rows = torch.cat([read_rows(path.read_text()) for path in sorted(args.train.glob("*.csv"))])
    torch.manual_seed(0)
    network = make_network()
    optimizer = torch.optim.Adam(network.parameters(), args.learning_rate)
    for epoch in range(1, args.epochs + 1):
        loss = torch.nn.functional.mse_loss(network(rows[:, :-1]), rows[:, -1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if epoch % 100 == 0:
            print(f"epoch={epoch} loss={loss.item():.5f}")
    torch.save(network.state_dict(), args.model_dir / "model.pth")


if __name__ == "__main__":
    main()
