"""The plain model, with its arithmetic in a module that `sagedock optimize` gives the executor."""

from typing import Any

import torch

from .terms import WIDTH, Action, key_of

# Enough for its weights to be shared as files.
_INNER = 4096


class Ends(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.identity = torch.nn.Parameter(torch.eye(WIDTH, _INNER))

    def forward(self, rows: Any) -> Any:
        return (rows[:, :WIDTH] + rows[:, -WIDTH:]) @ self.identity @ self.identity.T


class Model:
    """Its key is no part of the module, so the calls of different models are joined too."""

    def __init__(self, name: str) -> None:
        self.key, self.ends = float(key_of(name)), Ends().eval()

    def __call__(self, rows: Any) -> Any:
        if any(row[0] == Action.RAISE for row in rows[:, :1].tolist()):
            raise ValueError("raised as asked")
        return self.ends(rows) + self.key


def model_fn(model_dir: str, context: Any) -> Model:
    return Model(context.model_name)
